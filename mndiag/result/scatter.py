"""Errors that are scattered over the whole fabric. A part is blamed only if it stands out from them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from mndiag.inventory.grouping import grouped
from mndiag.journal.evidence import Attempt, Evidence, is_set_up
from mndiag.request.names import host_of
from mndiag.result.localise import Explanation, join_scattered
from mndiag_workloads.messages import CRASH, HANG, MISMATCH, WAIVED
from mndiag_workloads.testcases import Copy

# Errors are scattered when this many pairs have them, and no two of the pairs share a GPU.
_DISJOINT_PAIRS = 3
# A part that fails this share of its transfers is kept out of the background rate.
_LEAST_SHARE = 0.15
# The chance that the background alone makes a part look as bad as it does.
_MOST_CHANCE = 1e-7


class Weighed(NamedTuple):
    explanations: list[Explanation]
    # What confirmations should follow. Among scattered errors, only the parts that fail often are worth it.
    leads: list[Explanation]


def _failed(attempt: Attempt) -> bool:
    failure = attempt.failure
    if failure is None or failure.error == WAIVED or is_set_up(failure):
        return False
    # A rank that dies or hangs takes the others with it.
    return not (attempt.doubtful and failure.error in (CRASH, HANG)) and (failure.sticky or failure.error == MISMATCH)


def _is_of(found: Explanation, copy: Copy) -> bool:
    if found.kind == "pair":
        return set(copy.ends) == set(found.where)
    return any(gpu in found.where or host_of(gpu) in found.where for gpu in copy.ends)


def _chance(failures: int, attempts: int, rate: float) -> float:
    """An upper bound on the chance of that many failures at that rate: Chernoff's."""
    share = failures / attempts
    if share <= rate:
        return 1.0
    divergence = share * math.log(share / rate)
    if share < 1:
        divergence += (1 - share) * math.log((1 - share) / (1 - rate))
    return math.exp(-attempts * divergence)


def _are_scattered(failures: Iterable[Attempt]) -> bool:
    used: set[str] = set()
    for attempt in failures:
        if used.isdisjoint(attempt.copy.ends):
            used.update(attempt.copy.ends)
    return len(used) >= 2 * _DISJOINT_PAIRS


def against_background(evidence: Evidence, explanations: list[Explanation]) -> Weighed:
    """Replace the explanations that do not stand out from scattered errors by one that names the fabric."""
    if weighed := _with_scatter(evidence, explanations):
        return weighed
    gpus = [gpu.id for gpu in evidence.history.inventory().active]
    by_symptom = grouped(explanations, lambda each: each.symptom).values()
    joined = [each for alike in by_symptom for each in join_scattered(alike, gpus)]
    return Weighed(joined, joined)


def _with_scatter(evidence: Evidence, explanations: list[Explanation]) -> Weighed | None:
    """None unless errors are scattered."""
    if not _are_scattered(filter(_failed, evidence.attempts)):
        return None
    local = [each for each in explanations if each.symptom != "import" and each.kind in ("gpu", "pair", "host")]
    if any(each.symptom != "import" and each.kind in ("fabric", "partition") for each in explanations):
        return None
    counts = {}
    for found in local:
        own = [attempt for attempt in evidence.attempts if _is_of(found, attempt.copy)]
        counts[found] = sum(attempt.failure is not None for attempt in own), len(own)
    heavy = [each for each, (failed, tried) in counts.items() if failed >= max(2, _LEAST_SHARE * tried)]
    if len([each for each in heavy if each.intermittent]) > max(3, len(evidence.history.inventory().active) // 4):
        heavy = [each for each in heavy if not each.intermittent]

    rest = [attempt for attempt in evidence.attempts if not any(_is_of(each, attempt.copy) for each in heavy)]
    # A part's sticky error may strike bystanders in the same launch.
    sure = [each for each in heavy if each.certain]
    struck = {one.launch for one in filter(_failed, evidence.attempts) if any(_is_of(each, one.copy) for each in sure)}
    background = [each for each in rest if _failed(each) and not (each.doubtful and each.launch in struck)]
    # A soak narrows down by itself what fails only under load.
    needs_load = evidence.history.request.parameters.soak_s and not any(each.alone for each in background)
    if needs_load or not _are_scattered(background):
        return None

    rate = min(sum(map(_failed, rest)) / len(rest), 0.99)
    standing_out = [each for each in heavy if _chance(*counts[each], rate) < _MOST_CHANCE]
    copies = tuple(
        dict.fromkeys(
            attempt.copy
            for attempt in filter(_failed, evidence.attempts)
            if not any(_is_of(each, attempt.copy) for each in standing_out)
        )
    )
    hosts = tuple(sorted({host_of(gpu) for copy in copies for gpu in copy.ends}))
    kept = [each for each in explanations if each in standing_out or each.symptom == "import"]
    doubts = [each._replace(certain=False) for each in heavy if each not in standing_out]
    return Weighed([*kept, Explanation("error", "fabric", hosts, False, copies, intermittent=True)], kept + doubts)
