"""The healthy rate of each path, and the GPUs that can vouch for it.

The healthy rate is that of the fastest group of GPUs that is reproducibly fast, even if it is a minority.
"""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mndiag.inventory.grouping import grouped
from mndiag.request.names import host_of
from mndiag.result.estimates import Reading, estimate

# A GPU, and whether it sends (True) or receives.
Side = tuple[str, bool]
Path = tuple[str, bool]

# A group sets a path's healthy rate only with this many readings.
READINGS_TO_REPRODUCE = 6
# The fastest group is picked from many, so its lead must be this many standard errors.
LEAD_ERRORS = 6
# Copies inside a host may be this much faster or slower than copies between hosts. More is a fault.
_MOST_BETWEEN_PATHS = math.log(1.10)
_PASSES = 3


class _SideRates(NamedTuple):
    """One side's readings on one path: the GPU at the other end of each, and its rate."""

    partners: list[str]
    log_rates: list[float]

    def with_partners(self, gpus: set[str]) -> list[float]:
        """The rates of the readings that have one of these GPUs at the other end."""
        if gpus.issuperset(self.partners):
            return self.log_rates
        return [rate for partner, rate in zip(self.partners, self.log_rates, strict=True) if partner in gpus]


# The search goes over all readings many times, so it sorts them by side only once.
_Table = dict[Path, dict[Side, _SideRates]]
# Each side's deficits, in a list for each path on which it has any.
_Deficits = dict[Side, list[list[float]]]


def _side_rates(readings: Sequence[Reading]) -> dict[Side, _SideRates]:
    senders: dict[str, _SideRates] = defaultdict(lambda: _SideRates([], []))
    receivers: dict[str, _SideRates] = defaultdict(lambda: _SideRates([], []))
    for each in readings:
        source, destination = each.copy.source, each.copy.destination
        sender, receiver = senders[source], receivers[destination]
        sender.partners.append(destination)
        sender.log_rates.append(each.log_rate)
        receiver.partners.append(source)
        receiver.log_rates.append(each.log_rate)
    return {(gpu, True): own for gpu, own in senders.items()} | {(gpu, False): own for gpu, own in receivers.items()}


def _gpus_by_direction(sides: set[Side]) -> dict[bool, set[str]]:
    return {direction: {gpu for gpu, sends in sides if sends == direction} for direction in (True, False)}


def _ranks(table: _Table, medians: dict[Path, float], gpus: Iterable[str]) -> dict[str, int]:
    """Each GPU's place among all, the fastest first. Equally fast GPUs keep their order."""
    leads: dict[str, list[float]] = {gpu: [] for gpu in gpus}
    for path, sides in table.items():
        usual = medians[path]
        for (gpu, _), own in sides.items():
            leads[gpu] += [rate - usual for rate in own.log_rates]

    def mean_lead(gpu: str) -> float:
        ordered = sorted(leads[gpu])
        return statistics.fmean(ordered[1:-1] if len(ordered) > 3 else ordered)

    return {gpu: place for place, gpu in enumerate(sorted(leads, key=mean_lead, reverse=True))}


def _group_sizes(gpus: int) -> Iterator[int]:
    size = 2
    while size < gpus:
        yield size
        size += max(size // 3, 1)
    yield gpus


def _fastest_group(readings: Sequence[Reading], ranks: dict[str, int], noise: float) -> tuple[float, int]:
    """The rate and the size of the group of leading GPUs that is most surely the fastest."""
    # By the place of the slower of their two GPUs.
    placed: list[list[float]] = [[] for _ in ranks]
    for each in readings:
        placed[max(ranks[each.copy.source], ranks[each.copy.destination])].append(each.log_rate)
    options = []
    rates: list[float] = []
    for smaller, size in itertools.pairwise((0, *_group_sizes(len(ranks)))):
        rates += itertools.chain.from_iterable(placed[smaller:size])
        rates.sort()
        if len(rates) >= min(READINGS_TO_REPRODUCE, len(readings)):
            rate = statistics.median_high(rates) if size == len(ranks) else statistics.median_low(rates)
            options.append((rate - LEAD_ERRORS * noise / math.sqrt(len(rates)), size, rate))
    _, size, rate = max(options)
    return rate, size


class Reference:
    """`log_rates` has each path's healthy rate. `evidence` has each side's readings with partners that are fast."""

    def __init__(self, readings: Sequence[Reading], noise: float, margin: float) -> None:
        self._noise = noise
        self._margin = margin
        # A reading far above the healthy rate is a fluke until it has been repeated.
        self._fluke = -4 * noise - margin / 2
        self._by_path = grouped(readings, lambda each: each.path)
        measured = {path: sorted([each.log_rate for each in alike]) for path, alike in self._by_path.items()}
        self._medians = {path: statistics.median(rates) for path, rates in measured.items()}
        self.log_rates: dict[Path, float] = dict(self._medians)
        self.evidence: dict[Side, list[Reading]] = defaultdict(list)
        # The sides that are fast, for copies inside hosts (True) and between them.
        self.witnesses: dict[bool, set[Side]] = {True: set(), False: set()}
        self._hold_paths_together()
        # Then nothing can be slow, and the largest racks need not pay for the search.
        self.is_flat = all(
            max(self.log_rates[path] - rates[0], rates[-1] - self.log_rates[path]) < margin / 4
            for path, rates in measured.items()
        )
        if not self.is_flat:
            self._search()

    def deficit(self, reading: Reading) -> float:
        return self.log_rates[reading.path] - reading.log_rate

    def deficits(self, readings: Iterable[Reading]) -> list[float]:
        healthy = self.log_rates
        return [healthy[each.path] - each.log_rate for each in readings]

    def _is_sparse(self, path: Path) -> bool:
        """Whether the path has too few readings for a rate of its own, while its testcase's other path has more."""
        other = len(self._by_path.get((path[0], not path[1]), ()))
        return len(self._by_path[path]) < min(READINGS_TO_REPRODUCE, other)

    def _hold_paths_together(self) -> None:
        for (testcase, inside), rate in list(self.log_rates.items()):
            if (other := (testcase, not inside)) not in self.log_rates:
                continue
            if self._is_sparse((testcase, inside)):
                self.log_rates[testcase, inside] = self.log_rates[other]
            elif not self._is_sparse(other):
                self.log_rates[testcase, inside] = max(rate, self.log_rates[other] - _MOST_BETWEEN_PATHS)

    def _by_side(self, readings: Sequence[Reading], witnesses: set[Side] | None) -> dict[Side, list[Reading]]:
        """Each side's readings, without flukes; given `witnesses`, only those with one at the other end."""
        found: dict[Side, list[Reading]] = defaultdict(list)
        for each, deficit in zip(readings, self.deficits(readings), strict=True):
            if deficit > self._fluke:
                sender, receiver = (each.copy.source, True), (each.copy.destination, False)
                if witnesses is None or receiver in witnesses:
                    found[sender].append(each)
                if witnesses is None or sender in witnesses:
                    found[receiver].append(each)
        return found

    def _deficits_by_side(self, table: _Table, witnesses: set[Side] | None) -> _Deficits:
        """The deficits of the readings that `_by_side` would give."""
        found: _Deficits = defaultdict(list)
        fast, fluke = _gpus_by_direction(witnesses or set()), self._fluke
        for path, sides in table.items():
            for (gpu, sends), own in sides.items():
                rates = own.log_rates if witnesses is None else own.with_partners(fast[not sends])
                healthy = self.log_rates[path]
                if deficits := [deficit for rate in rates if (deficit := healthy - rate) > fluke]:
                    found[gpu, sends].append(deficits)
        return found

    def _is_fast(self, by_path: list[list[float]]) -> bool:
        """Whether a side is fast in all its readings together, and slow in no testcase."""
        deficit, error = estimate(list(itertools.chain(*by_path)), self._noise, self._margin)
        if deficit >= min(self._margin, max(self._margin / 2, 2.5 * error)):
            return False
        if len(by_path) == 1:
            return True
        estimates = (estimate(alike, self._noise, self._margin) for alike in by_path if len(alike) > 1)
        return not any(each.deficit > max(self._margin, 4 * each.error) for each in estimates)

    def _fast_sides(self, by_side: _Deficits) -> set[Side]:
        return {side for side, by_path in by_side.items() if self._is_fast(by_path)}

    def _leaders(self, table: _Table, readings: Sequence[Reading]) -> set[Side]:
        """Set these paths' rates from their fastest groups. Returns the sides of the GPUs that are in all of them."""
        ranks = _ranks(table, self._medians, dict.fromkeys([gpu for each in readings for gpu in each.copy.ends]))
        size = len(ranks)
        for path in table:
            self.log_rates[path], own_size = _fastest_group(self._by_path[path], ranks, self._noise)
            size = min(size, own_size)
        leading = {gpu for gpu, place in ranks.items() if place < size}
        paired = {
            gpu
            for sides in table.values()
            for (gpu, _), own in sides.items()
            if gpu in leading and not leading.isdisjoint(own.partners)
        }
        return {(gpu, sends) for gpu in paired for sends in (True, False)}

    def _refit(self, path: Path, sides: dict[Side, _SideRates], witnesses: set[Side]) -> bool:
        """Set the path's rate from all readings between fast sides. False if there are none."""
        fast, healthy = _gpus_by_direction(witnesses), self.log_rates[path]
        senders = (own for (gpu, sends), own in sides.items() if sends and gpu in fast[True])
        deficits = [healthy - rate for own in senders for rate in own.with_partners(fast[False])]
        if len(deficits) >= READINGS_TO_REPRODUCE:
            self.log_rates[path] -= estimate(deficits, self._noise, self._margin).deficit
        return bool(deficits)

    def _search(self) -> None:
        """Hosts come first: where one of two is slow, only the copies inside them show it."""
        slow_inside: set[Side] = set()
        for inside in (True, False):
            paths = [path for path in self._by_path if path[1] == inside and not self._is_sparse(path)]
            if not (readings := [each for path in paths for each in self._by_path[path]]):
                continue
            table = {path: _side_rates(self._by_path[path]) for path in paths}
            leaders = self._leaders(table, readings)
            self._hold_paths_together()
            witnesses = (leaders | self._fast_sides(self._deficits_by_side(table, None))) - slow_inside
            for _ in range(_PASSES):
                for path, sides in table.items():
                    if not self._refit(path, sides, witnesses) and slow_inside and (path[0], True) in self.log_rates:
                        self.log_rates[path] = self.log_rates[path[0], True]
                self._hold_paths_together()
                by_side = self._deficits_by_side(table, witnesses)
                # A side without evidence stays as it was, or one host's GPUs could not vouch for each other.
                witnesses = (self._fast_sides(by_side) | witnesses.difference(by_side)) - slow_inside
            self.witnesses[inside] = witnesses
            for side, own in self._by_side(readings, witnesses).items():
                self.evidence[side] += own
            if inside:
                slow_inside = self._surely_slow(self._by_side(readings, None)) - witnesses
        self._add_slow_hosts(slow_inside)

    def _add_slow_hosts(self, slow_inside: set[Side]) -> None:
        """A host that is slow inside has no fast partner for its GPUs. Its copies inside are the evidence.

        That does not hold if copies between hosts can tell its slow GPUs from the others.
        """
        if not slow_inside:
            return
        vouched = {host_of(gpu) for gpu, _ in self.witnesses[True]}
        vouched |= {host_of(gpu) for gpu, _ in self._surely_slow(self.evidence)}
        inside = [each for path, readings in self._by_path.items() if path[1] for each in readings]
        for side, own in self._by_side(inside, None).items():
            if side in slow_inside and host_of(side[0]) not in vouched:
                self.evidence[side] += own

    def _surely_slow(self, by_side: dict[Side, list[Reading]]) -> set[Side]:
        estimates = {side: estimate(self.deficits(own), self._noise, self._margin) for side, own in by_side.items()}
        return {side for side, (deficit, error) in estimates.items() if deficit > max(self._margin, 3 * error)}
