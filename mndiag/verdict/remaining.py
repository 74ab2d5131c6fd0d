"""What a stored run leaves for its retest."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from mndiag.findings import Exit, Finding, statuses
from mndiag.inventory.grouping import grouped
from mndiag.inventory.location import Location
from mndiag.journal.evidence import Evidence
from mndiag.journal.history import History, Pair
from mndiag.plan.recovery import given_up
from mndiag.request.names import host_of
from mndiag.request.records import OpenTrials, Repeat, Request, RetestNeeds
from mndiag.result.acceptance import held_to
from mndiag.result.records import Result
from mndiag.result.speed import Speed
from mndiag.result.still_open import conditions_left_out, open_work
from mndiag.result.transfers import Tally
from mndiag.verdict.judge import judge
from mndiag_workloads.messages import WAIVED

# A part that failed now and then gets enough transfers to escape with at most this probability.
_ESCAPE_CHANCE = 1e-4
_MOST_REPEATS = 2000
# Findings that name no part to test: their pairs are listed, or the user left the part out.
_NAME_NO_SUSPECT = ("transfer-failed", "still-open", "gpu-excluded", "host-excluded", "baseline-unsuited")


class Retest(NamedTuple):
    request: Request
    # None if the whole run is to be repeated.
    pairs: tuple[Pair, ...] | None
    gpus: tuple[str, ...]
    earlier_gpus: tuple[str, ...]
    failed_testcases: tuple[str, ...] = ()
    needs: RetestNeeds = RetestNeeds()
    # Whether that run found another number of GPUs than it expected.
    miscounted: bool = False


def _pairs(evidence: Evidence) -> set[Pair]:
    """The pairs that failed or were not tested. Those that another fault only struck in passing are done."""
    history, abandoned = evidence.history, given_up(evidence)
    outcomes = Tally(evidence, Speed(evidence), abandoned).pair_statuses
    explained = evidence.explained_launches(abandoned)
    bystanders = {each.copy.id for each in evidence.cleared_doubts() if each.launch in explained}
    return {pair for pair, status in outcomes.items() if status not in ("Pass", "Skip")} | {
        history.pair_of(each.copy)
        for each in evidence.attempts
        if each.failure and each.failure.error != WAIVED and each.copy.id not in bystanders
    }


def _named_gpus(result: Result, errors: list[Finding]) -> set[str]:
    """A hardware finding that names a host, or one of its adapters, names each of its GPUs."""
    places = {place for each in errors for place in each.where}
    hosts = {place for each in errors if statuses([each]) == {Exit.FAIL} for place in each.where}
    hosts |= {place.host for place in map(Location.parse, hosts) if place.kind == "nic"}
    return {gpu.id for gpu in result.gpus if gpu.id in places or host_of(gpu.id) in hosts}


def _repeats(evidence: Evidence, result: Result, errors: list[Finding]) -> Iterator[Repeat]:
    """How many transfers each failed part needs, going by how often it failed."""
    bad_pairs = {each.where for each in result.culprits if each.kind == "pair" and each.certain}
    for where in dict.fromkeys(each.where for each in errors if each.where not in bad_pairs):
        places = set(where)
        gpus = {gpu.id for gpu in result.gpus if gpu.id in places or host_of(gpu.id) in places}
        attempts = [each for each in evidence.attempts if not gpus.isdisjoint(each.copy.ends)]
        if failures := sum(each.failure is not None and each.failure.error != WAIVED for each in attempts):
            # A run that caught a rare fault overstates its rate, so half of that rate is assumed.
            needed = math.log(_ESCAPE_CHANCE) / math.log(1 - failures / len(attempts) / 2)
            yield Repeat(where, min(math.ceil(needed), _MOST_REPEATS))


def _open_trials(result: Result, errors: list[Finding]) -> Iterator[OpenTrials]:
    """The trials that did not pass. A trial that passed stays open on a host that an error names."""
    faulted = {host_of(place) for each in errors for place in each.where}
    for (diagnostic, name), own in grouped(result.trials, lambda each: (each.diagnostic, each.name)).items():
        gpus = {gpu for each in own if each.status in ("Fail", "Not Run") for gpu in each.members}
        gpus.update(gpu for each in own if each.status == "Pass" for gpu in each.members if host_of(gpu) in faulted)
        if gpus:
            yield OpenTrials(diagnostic, name, tuple(sorted(gpus)))


def _needs(evidence: Evidence, result: Result, errors: list[Finding]) -> RetestNeeds:
    request, codes = evidence.history.request, {each.code for each in errors}
    is_unfinished = not result.complete or any(each.code == "still-open" for each in result.findings)
    inherited = request.needs if is_unfinished else RetestNeeds()
    rejected = {each.where for each in errors}
    convicted = {
        gpu.id
        for each in result.culprits
        if each.certain and each.kind in ("gpu", "link", "host") and each.finding.where in rejected
        for gpu in each.parts
    }
    cleared = {gpu.id for gpu in result.gpus if gpu.status == "Pass"}
    cleared.difference_update(open_work(evidence.history.inventory()).gpus)
    convicted.update(gpu for gpu in inherited.convicted if gpu not in cleared)
    repeats = {each.where: each for each in (*inherited.repeats, *_repeats(evidence, result, errors))}
    return RetestNeeds(
        uuids={gpu.id: gpu.uuid for gpu in result.gpus if gpu.uuid} | inherited.uuids,
        convicted=tuple(sorted(convicted)),
        repeats=tuple(repeats.values()),
        rounds=inherited.rounds or (request.schedule == "rounds" and "intermittent" in codes),
        soak_s=max(inherited.soak_s, 0 if codes.isdisjoint(("sag", "under-load")) else request.parameters.soak_s),
        speed=inherited.speed or (request.has_copies and not codes.isdisjoint(("slow", "sag", "too-noisy"))),
        trials=tuple(dict.fromkeys((*inherited.trials, *_open_trials(result, errors)))),
    )


def _known_gpus(history: History) -> tuple[str, ...]:
    """The run's GPUs, and those that it should have had, so that no later retest forgets one that has gone."""
    return tuple(dict.fromkeys((*history.inventory().gpus, *history.request.earlier_gpus)))


def _repeated_whole(history: History, needs: RetestNeeds, miscounted: bool) -> Retest:
    """For a run that did not pass but names nothing. If it was a retest, its own work is still to do."""
    request = history.request
    gpus = _known_gpus(history)
    return Retest(request, request.retest, request.retest_gpus, gpus, request.failed_testcases, needs, miscounted)


def remaining_work(history: History, strict: bool = False) -> Retest:
    """The work that the run leaves. For a `strict` retest, that includes its hardware warnings."""
    request, evidence, result = history.request, Evidence(history), judge(history, None)
    rules = replace(request, strict=request.strict or strict)
    held = (held_to(rules, each) for each in result.findings if each.code not in _NAME_NO_SUSPECT)
    errors = [each for each in held if each.severity == "error"]
    needs, miscounted = _needs(evidence, result, errors), any(each.code == "gpu-count" for each in errors)
    still_open = open_work(history.inventory())
    if not history.planned:
        return _repeated_whole(history, needs, miscounted)

    pairs, whole = _pairs(evidence).union(still_open.pairs), set(still_open.gpus)
    if any(conditions_left_out(request)):
        pairs.update(request.retest or ())
        whole.update(request.retest_gpus)
    # A failure that no pair carries, such as a bad link or a GPU off the bus, calls for all pairs of what it names.
    whole |= _named_gpus(result, errors).difference(gpu for pair in pairs for gpu in pair)
    # Everything on a host that was left out is still to do. If it showed no GPUs, its name stands for them.
    whole |= history.left_out_gpus() | history.left_out.difference(map(host_of, history.inventory().gpus))
    if not pairs and not whole and (errors or result.status != "Pass"):
        return _repeated_whole(history, needs, miscounted)
    failed = {*request.failed_testcases, *(attempt.copy.testcase for attempt in evidence.failures())}
    failed.update(each.testcase for each in result.transfers if each.status == "Fail")
    if request.parameters.all_pairs:
        pairs |= {(second, first) for first, second in pairs}
    work = tuple(sorted(pairs)), tuple(sorted(whole)), _known_gpus(history), tuple(sorted(failed))
    return Retest(request, *work, needs, miscounted)
