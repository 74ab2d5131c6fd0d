"""Sorting a run's bad copies by symptom, so that several faults at once are told apart."""

import statistics

from mndiag.inventory.grouping import grouped
from mndiag.journal.evidence import Evidence, is_set_up
from mndiag.journal.history import cell, unordered
from mndiag.request.names import host_of
from mndiag.result.localise import PARTNERS_TO_CONVICT, Explanation, Symptom, find_parts, localise
from mndiag.result.scatter import against_background
from mndiag.result.slow_parts import READINGS_ALONE, Scope, Standing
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
    certain = any(speed.healthy_gb_per_s(copy) < speed.limit(copy).gb_per_s for copy in copies)
    return Explanation("slowness", "fabric", tuple(hosts), certain, tuple(copies))


def _apart_from(found: list[Explanation], copies: list[Copy]) -> list[Copy]:
    convicted = {each.where[0] for each in found if each.kind == "gpu" and each.certain}
    return [copy for copy in copies if convicted.isdisjoint(copy.ends)]


def explain_failures(evidence: Evidence) -> list[Explanation]:
    """Explain errors, wrong data and failed imports, each on their own."""
    if not (failed := evidence.failures()):
        return []
    gpus = [gpu.id for gpu in evidence.history.inventory().active]
    passes = [attempt.copy for attempt in evidence.passes()]
    failures = [(each.copy, _symptom(each.failure)) for each in failed if each.failure and not is_set_up(each.failure)]
    found: list[Explanation] = []
    symptoms: tuple[Symptom, ...] = ("error", "corruption", "import")
    for symptom in symptoms:
        found += find_parts(
            symptom, _apart_from(found, [copy for copy, its in failures if its == symptom]), passes, gpus
        )
    return found


def is_confirmed(standings: list[Standing], speed: Speed) -> bool:
    """Whether a GPU was slow when measured alone, and with enough partners that are fast."""

    def needed(scope: Scope) -> int:
        fast = (gpu for gpu in speed.gpus if gpu not in speed.slow_gpus)
        possible = sum(scope.inside in (None, host_of(gpu) == host_of(scope.gpu)) for gpu in fast)
        return max(min(PARTNERS_TO_CONVICT, possible), 2)

    return any(each.alone >= READINGS_ALONE and each.partners >= needed(each.scope) for each in standings)


def _far_slower_than_siblings(gpus: list[str], speed: Speed) -> list[str]:
    """Of a slow host's GPUs, those that have a fault of their own on top."""
    worst = {gpu: max(speed.slow_gpus[gpu], key=lambda each: each.deficit - 4 * each.error) for gpu in gpus}
    usual = statistics.median_low(each.deficit for each in worst.values())
    return [gpu for gpu, each in worst.items() if each.deficit - usual > speed.margin + 6 * each.error]


def _slow_parts(evidence: Evidence, speed: Speed, convicted: set[str]) -> list[Explanation]:
    """The slow GPUs, with the cells that they slowed. A host whose GPUs are all slow is one part."""
    copies: dict[str, list[Copy]] = {gpu: [] for gpu in speed.slow_gpus if gpu not in convicted}
    for key in sorted(speed.outliers):
        for gpu in key[1:]:
            if gpu in copies:
                copies[gpu].append(speed.cells[key][0].copy)
    certain = {gpu: is_confirmed(speed.slow_gpus[gpu], speed) for gpu in copies}
    found = []
    for host, active in grouped((gpu.id for gpu in evidence.history.inventory().active), host_of).items():
        slow, working = [gpu for gpu in active if copies.get(gpu)], set(active) - convicted
        if len(slow) == len(working) > 1:
            apart = _far_slower_than_siblings(slow, speed)
            alike = [gpu for gpu in slow if gpu not in apart]
            own = tuple(dict.fromkeys(copy for gpu in alike for copy in copies[gpu]))
            found.append(Explanation("slowness", "host", (host,), all(map(certain.get, alike)), own))
            slow = apart
        found += (Explanation("slowness", "gpu", (gpu,), certain[gpu], tuple(copies[gpu])) for gpu in slow)
    return found


def explain_slowness(evidence: Evidence, speed: Speed, failures: list[Explanation]) -> list[Explanation]:
    """Explain slow GPUs first, then the slow cells that they do not account for, then a floor that all miss."""
    if not (speed.outliers or speed.too_slow):
        return []
    convicted = {each.where[0] for each in failures if each.kind == "gpu" and each.certain}
    found = _slow_parts(evidence, speed, convicted)
    gpus = [gpu.id for gpu in evidence.history.inventory().active]
    out = convicted.union(speed.slow_gpus)
    # A pair that has failed is not measured again, so one slow reading of it means little.
    failed = {unordered(attempt.copy) for attempt in evidence.failures()}
    measured = [each.copy for each in speed.measurements if out.isdisjoint(each.copy.ends)]
    measured = [copy for copy in measured if unordered(copy) not in failed]
    usual = [copy for copy in measured if not speed.is_outlier(copy)]
    measured_alone = {cell(attempt.copy) for attempt in speed.measurements if attempt.alone}
    for slow in localise("slowness", list(filter(speed.is_outlier, measured)), usual, gpus):
        # A GPU is convicted of slowness only by all of its readings, above.
        certain = slow.certain and slow.kind != "gpu" and measured_alone.issuperset(map(cell, slow.copies))
        if slow.kind == "pair":
            certain = certain and any(map(speed.is_surely_slow, slow.copies))
        found.append(slow._replace(certain=certain))
    if short := list(filter(speed.falls_short, usual)):
        found.append(_shortfall(speed, short))
    return found


def diagnose(evidence: Evidence, speed: Speed) -> list[Explanation]:
    failures = against_background(evidence, explain_failures(evidence)).explanations
    return failures + explain_slowness(evidence, speed, failures)
