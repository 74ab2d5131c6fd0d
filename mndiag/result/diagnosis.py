"""Sorting a run's bad copies by symptom, so that several faults at once are told apart."""

from mndiag.journal.evidence import Evidence, is_set_up
from mndiag.journal.history import cell
from mndiag.request.names import host_of
from mndiag.result.localise import Explanation, Symptom, localise
from mndiag.result.speed import Speed
from mndiag_workloads.messages import MISMATCH, Failure
from mndiag_workloads.testcases import Copy


def _symptom(failure: Failure) -> Symptom:
    if failure.error == MISMATCH:
        return "corruption"
    return "import" if failure.step in ("allocate", "export", "import", "map") and not failure.sticky else "error"


def _shortfall(speed: Speed, copies: list[Copy]) -> Explanation:
    """Copies below a limit though no slower than the rest: no single part is to blame."""
    hosts = sorted({host_of(gpu) for copy in copies for gpu in copy.ends})
    certain = any(speed.healthy[copy.testcase] < speed.limit(copy).gb_per_s for copy in copies)
    return Explanation("slowness", "fabric", tuple(hosts), certain, tuple(copies))


def diagnose(evidence: Evidence, speed: Speed) -> list[Explanation]:
    gpus = [gpu.id for gpu in evidence.history.inventory().active]
    found: list[Explanation] = []

    def unexplained(copies: list[Copy]) -> list[Copy]:
        convicted = {each.where[0] for each in found if each.kind == "gpu" and each.certain}
        return [copy for copy in copies if convicted.isdisjoint(copy.ends)]

    passes = [attempt.copy for attempt in evidence.passes()]
    failures = [
        (each.copy, _symptom(each.failure))
        for each in evidence.failures()
        if each.failure and not is_set_up(each.failure)
    ]
    symptoms: tuple[Symptom, ...] = ("error", "corruption", "import")
    for symptom in symptoms:
        found += localise(symptom, unexplained([copy for copy, its in failures if its == symptom]), passes, gpus)

    if not (speed.outliers or speed.too_slow):
        return found
    measured = [attempt.copy for attempt in speed.measurements]
    usual = [copy for copy in measured if not speed.is_outlier(copy)]
    measured_alone = {cell(attempt.copy) for attempt in speed.measurements if attempt.alone}
    for slow in localise("slowness", unexplained(list(filter(speed.is_outlier, measured))), usual, gpus):
        found.append(slow._replace(certain=slow.certain and measured_alone.issuperset(map(cell, slow.copies))))
    if short := list(filter(speed.falls_short, usual)):
        found.append(_shortfall(speed, short))
    return found
