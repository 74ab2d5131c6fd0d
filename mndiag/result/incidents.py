"""Findings for what went wrong without failing a pair. None of it may end in a silent pass."""

from collections.abc import Iterator

from mndiag.findings import Finding, counted, finding
from mndiag.journal.evidence import Evidence, is_set_up
from mndiag.request.names import host_of, listed
from mndiag.result.records import Culprit
from mndiag_workloads.messages import CRASH, HANG, Failure


def _set_up(evidence: Evidence, abandoned: dict[str, str]) -> Iterator[Finding]:
    failures = [each.failure for each in evidence.failures() if each.failure]
    failures += [mishaps[-1] for gpu, mishaps in evidence.mishaps.items() if gpu in abandoned]
    by_cause: dict[tuple[str, str, str], dict[str, None]] = {}
    for failure in filter(is_set_up, failures):
        by_cause.setdefault((failure.error, failure.step, failure.detail), {})[failure.gpu] = None
    for (error, step, detail), gpus in by_cause.items():
        yield finding("cuda-set-up", f"{listed(gpus)}: {error} at {step} ({detail}).", gpus)


def _launches(evidence: Evidence) -> Iterator[Finding]:
    history = evidence.history
    gave_up = any(each.code == "launch-failed" for each in history.findings)
    for number, launch in enumerate(history.launches, 1):
        if (trouble := launch.landed.trouble) and (launch.landed.started or launch.outcomes):
            yield finding("workload-failed", f"In launch {number}, {trouble}.")
        elif trouble and not gave_up:
            yield finding("launch-retried", f"Launch {number} did not start: {trouble}.")


def _loose_ends(evidence: Evidence, abandoned: dict[str, str]) -> Iterator[Finding]:
    """Failures that did not come back. They are another fault's bystanders, or else intermittent."""
    history, explained = evidence.history, evidence.explained_launches(abandoned)
    under_load = set(evidence.load_failures())
    doubts = [each for each in evidence.cleared_doubts() if each not in under_load]
    cleared = [(each.launch, each.failure) for each in doubts if each.failure]
    struck: list[Failure] = []
    stray: list[Failure] = []
    for launch, failure in cleared + evidence.collateral:
        if launch in explained:
            struck.append(failure)
        elif history.launches[launch - 1].landed.started or failure.error != CRASH:
            stray.append(failure)
    for gpu, mishaps in evidence.mishaps.items():
        if gpu not in abandoned:
            stray += [each for each in mishaps if not is_set_up(each)]
            for failure in filter(is_set_up, mishaps):
                yield finding("launch-retried", f"A rank could not start: {failure}.", [gpu])
    if struck:
        gpus = dict.fromkeys(failure.gpu for failure in struck)
        yield finding("bystanders", f"Struck by another's fault, and not held to blame: {listed(gpus)}.", gpus)
    if stray:
        gpus = dict.fromkeys(failure.gpu for failure in stray)
        message = f"An error struck that no pair accounts for: {listed(stray, 3)}."
        if {each.failure for each in doubts if not each.alone}.issuperset(stray):
            message += " It came while other pairs were transferring, and never reproduced alone."
        yield finding("intermittent", message, gpus)
    failed = {history.pair_of(each.copy) for each in evidence.failures()}
    unsettled = [each for each in evidence.open_doubts() if history.pair_of(each.copy) not in failed]
    if unsettled := [each for each in unsettled if abandoned.keys().isdisjoint(each.copy.ends)]:
        errors = listed((each.failure for each in unsettled), 3)
        message = f"{counted(len(unsettled), 'transfer')} failed and could not be run again: {errors}."
        yield finding(
            "unconfirmed-failure", message, dict.fromkeys(gpu for each in unsettled for gpu in each.copy.ends)
        )


def incident_findings(evidence: Evidence, abandoned: dict[str, str]) -> list[Finding]:
    return [*_set_up(evidence, abandoned), *_launches(evidence), *_loose_ends(evidence, abandoned)]


def unusable_gpus(evidence: Evidence, abandoned: dict[str, str]) -> Iterator[Culprit]:
    """GPUs that were given up for what they did on their own, outside any pair."""
    for gpu, reason in abandoned.items():
        mishaps = evidence.mishaps.get(gpu, [])
        if gpu in evidence.stuck_gpus or (mishaps and not is_set_up(mishaps[-1])):
            # A rank can hang or die through another GPU of its host, or through no GPU at all.
            sibling_works = any(
                host_of(each) == host_of(gpu)
                for attempt in evidence.passes()
                for each in attempt.copy.ends
                if each != gpu
            )
            certain = sibling_works and len(mishaps) > 1 and all(each.error not in (HANG, CRASH) for each in mishaps)
            yield Culprit("gpu", (gpu,), certain, finding("gpu-unusable", f"{gpu} was given up: {reason}.", [gpu]))
