"""Tell a pool's good members from its bad ones, by testing them in pairs.

All members first meet one partner, at once. Each end of a bad pair then meets several partners that are known to be
good. So the number of rounds does not grow with the pool.
"""

import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from mndiag.diagnostics.nccl.pools import Pool
from mndiag.diagnostics.nccl.readings import Reading
from mndiag.diagnostics.nccl.speed import Speed
from mndiag.inventory.grouping import grouped
from mndiag.request.names import host_of

Pair = tuple[str, str]
_PARTNERS = 3
# Of a pool that has no good pair, each member meets this many others before the pool itself is blamed.
_PARTNERS_IN_A_BAD_POOL = 3
# A slow member is certain when its mean is this many standard errors under the healthy rate.
_CERTAIN_ERRORS = 4


class Blame(NamedTuple):
    """The pairs that count against one member, or against a whole pool."""

    readings: list[Reading]
    certain: bool
    # For slowness: the mean share of the healthy rate.
    share: float | None = None
    intermittent: bool = False

    @property
    def is_steady_failure(self) -> bool:
        return self.share is None and not self.intermittent


def first_pairs(pool: Pool, turn: int) -> list[Pair]:
    """Each member once, and one twice if their number is odd.

    A fast minority shows only where two of its members meet. So each rail pairs the hosts in another way, chosen by
    `turn`, and each host of a rack also has one pair of its own.
    """
    gpus = list(pool.gpus)
    if pool.path == "rails":
        cut = 1 + turn % (len(gpus) - 1)
        gpus = [gpus[0], *gpus[cut:], *gpus[1:cut]]
    half = len(gpus) // 2
    pairs = list(zip(gpus[:half], reversed(gpus), strict=False))
    if len(gpus) % 2:
        pairs.append((gpus[half], gpus[0]))
    if pool.path == "nvlink" and len(pool.hosts) > 1:
        pairs += [(own[0], own[1]) for own in grouped(gpus, host_of).values() if len(own) > 1]
    return pairs


def _partner(reading: Reading, gpu: str) -> str:
    return reading.members[reading.members[0] == gpu]


def _side_by_side(chain: list[Pair]) -> list[Pair]:
    """Every second pair of a chain first, since those have no member in common."""
    return chain[::2] + chain[1::2]


class PairFindings:
    """What the pairs of one pool show."""

    def __init__(self, pool: Pool, readings: Sequence[Reading], speed: Speed, excused: Collection[str]) -> None:
        """`excused` are the GPUs whose slowness has a known cause."""
        self.pool = pool
        self.readings = readings
        self._speed = speed
        self._of: dict[str, list[Reading]] = defaultdict(list)
        for reading in readings:
            for gpu in reading.members:
                self._of[gpu].append(reading)
        self.working = {gpu for each in readings if each.symptom is None for gpu in each.members}
        self._fast = {gpu for each in readings if self._is_fast(each) for gpu in each.members}
        self._excused = self.working.intersection(excused)
        self.blamed: dict[str, Blame] = {}
        for gpu in sorted(self._of, key=lambda gpu: -len(self._failures(gpu))):
            if blame := self._for_failures(gpu) or self._for_slowness(gpu):
                self.blamed[gpu] = blame
        # Members that fail with others but are good with each other are cut off together, as behind one uplink.
        together = [each for each in readings if self._is_fast(each) and self._fail_often(each.members)]
        self.cut_off = {gpu for each in together for gpu in each.members}
        for gpu in self.cut_off:
            self.blamed.pop(gpu, None)
        self._cleared = {gpu for gpu in self.working if gpu in self._fast or self._is_fast_enough(gpu)}
        self._cleared -= self.blamed.keys()

    def _is_fast(self, reading: Reading) -> bool:
        """Whether one reading is enough to clear both ends. One near the margin is not."""
        return reading.symptom is None and self._speed.share(reading) >= 1 - self._speed.margin / 2

    def _fail_often(self, gpus: Sequence[str]) -> bool:
        """Whether each of them has failed with several partners that work with others."""
        partners = ({_partner(each, gpu) for each in self._of[gpu] if each.symptom} for gpu in gpus)
        return all(len(own & self.working) >= _PARTNERS for own in partners)

    def tests_of(self, gpu: str) -> int:
        return len(self._of[gpu])

    def between_parts(self) -> Blame | None:
        """The pairs that are bad only across some divide of the pool, although their members are good on each side."""
        if self.cut_off:
            return Blame([each for each in self.readings if each.symptom and self.cut_off & set(each.members)], False)
        least = 1 - max(self._speed.margin, _CERTAIN_ERRORS * self._speed.noise)
        both_fast = (each for each in self.readings if each.symptom is None and self._fast.issuperset(each.members))
        slow = [each for each in both_fast if self._speed.share(each) < least]
        counts = Counter(gpu for each in slow for gpu in each.members)
        is_pattern = sum(count >= _PARTNERS for count in counts.values()) > 1
        return Blame(slow, False, self._mean_share(slow)) if is_pattern else None

    def _failures(self, gpu: str) -> list[Reading]:
        return [each for each in self._of[gpu] if each.symptom and _partner(each, gpu) not in self.blamed]

    def _for_failures(self, gpu: str) -> Blame | None:
        failures = [each for each in self._failures(gpu) if _partner(each, gpu) in self.working]
        partners, is_intermittent = {_partner(each, gpu) for each in failures}, gpu in self.working
        if len(partners) < (2 if is_intermittent else 1):
            return None
        return Blame(failures, len(partners) >= (3 if is_intermittent else 2), intermittent=is_intermittent)

    def _with_fast_partners(self, gpu: str) -> list[Reading]:
        return [each for each in self._of[gpu] if each.symptom is None and _partner(each, gpu) in self._fast]

    def _mean_share(self, readings: Sequence[Reading]) -> float:
        return statistics.fmean(map(self._speed.share, readings))

    def _is_fast_enough(self, gpu: str) -> bool:
        passed = self._with_fast_partners(gpu) or [each for each in self._of[gpu] if each.symptom is None]
        return len(passed) > 1 and self._mean_share(passed) >= 1 - self._speed.margin

    def _is_surely_slow(self, readings: Sequence[Reading]) -> bool:
        return 1 - self._mean_share(readings) > _CERTAIN_ERRORS * self._speed.noise / math.sqrt(len(readings))

    def _for_slowness(self, gpu: str) -> Blame | None:
        if gpu in self._fast or gpu in self._excused or not (readings := self._with_fast_partners(gpu)):
            return None
        if (share := self._mean_share(readings)) >= 1 - self._speed.margin:
            return None
        has_partners = len({_partner(each, gpu) for each in readings}) > 1
        return Blame(readings, has_partners and self._is_surely_slow(readings), share)

    def loose_failures(self) -> list[Reading]:
        """The failed pairs that no blamed member accounts for."""
        failing = {gpu for gpu, blame in self.blamed.items() if blame.share is None}
        return [each for each in self.readings if each.symptom and (failing | self.cut_off).isdisjoint(each.members)]

    def undecided(self) -> list[str]:
        """The members that are neither cleared nor blamed with certainty."""
        in_doubt = {gpu for each in self.loose_failures() for gpu in each.members if len(self._of[gpu]) <= _PARTNERS}
        decided = (
            (self._cleared - in_doubt) | self._excused | {gpu for gpu, each in self.blamed.items() if each.certain}
        )
        return [gpu for gpu in self.pool.gpus if gpu not in decided]

    def bad_throughout(self, explained: Collection[str]) -> Blame | None:
        """The blame on the pool itself, if none of its pairs is good. Pairs with an `explained` GPU do not count."""
        out = self._excused.union(explained, self.blamed)
        readings = [each for each in self.readings if out.isdisjoint(each.members)]
        if self._cleared or not readings:
            return None
        is_large = len({gpu for each in readings for gpu in each.members}) > _PARTNERS_IN_A_BAD_POOL
        if failures := [each for each in readings if each.symptom]:
            passed = [each for each in readings if each.symptom is None]
            if len(failures) > len(passed):
                return Blame(failures, is_large and not passed)
            readings = passed
        shares = sorted(map(self._speed.share, readings))
        if (share := statistics.median(shares)) >= 1 - self._speed.margin:
            return None
        # Several slow members would seldom be slow by the same amount.
        is_even = shares[-1 - len(shares) // 4] - shares[len(shares) // 4] < self._speed.margin
        return Blame(readings, is_large and is_even and self._is_surely_slow(readings), share)

    def next_pairs(self) -> Iterator[Pair]:
        """The pairs that would decide the undecided members."""
        undecided = self.undecided()
        usable = [gpu for gpu in self.pool.gpus if gpu in self._fast and gpu not in self.blamed]
        good = [gpu for gpu in usable if gpu not in undecided] or usable
        if not good:
            yield from self._untried_pairs(undecided)
            return
        # Neighbours in doubt also meet each other. If they are good together, the fault is between them and the rest.
        met_once = [gpu for gpu in undecided if len(self._of[gpu]) <= _PARTNERS]
        yield from _side_by_side(list(itertools.pairwise(met_once)) if len(met_once) > 2 else [])
        turns = itertools.cycle(good)
        for gpu in undecided:
            met = {_partner(each, gpu) for each in self._of[gpu]}
            offered = {each: None for each in itertools.islice(turns, min(len(good), 4 * _PARTNERS)) if each != gpu}
            partners = sorted(offered, key=lambda each: (each in met, host_of(each) == host_of(gpu)))
            yield from ((gpu, partner) for partner in partners[:_PARTNERS])

    def _untried_pairs(self, gpus: list[str]) -> Iterator[Pair]:
        """With no good partner yet, each member meets its neighbours. A pool of two only repeats its pair."""
        if len(gpus) == 2:
            tried = sum(set(each.members) == set(gpus) for each in self.readings)
            yield from [(gpus[0], gpus[1])] * (_PARTNERS - tried)
        elif len(gpus) > 2 and min(len(self._of[gpu]) for gpu in gpus) < _PARTNERS_IN_A_BAD_POOL:
            yield from _side_by_side(list(itertools.pairwise([*gpus, gpus[0]])))
