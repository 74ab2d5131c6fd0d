"""The healthy rate of each path, and the GPUs that can vouch for it.

The healthy rate is that of the fastest group of GPUs that is reproducibly fast, even if it is a minority.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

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


def _ranks(readings: Sequence[Reading]) -> dict[str, int]:
    """Each GPU's place among all, the fastest first."""
    by_path = grouped(readings, lambda each: each.path)
    usual = {path: statistics.median(each.log_rate for each in alike) for path, alike in by_path.items()}
    leads: dict[str, list[float]] = defaultdict(list)
    for each in readings:
        for gpu in each.copy.ends:
            leads[gpu].append(each.log_rate - usual[each.path])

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
    placed = [(max(ranks[each.copy.source], ranks[each.copy.destination]), each.log_rate) for each in readings]
    options = []
    for size in _group_sizes(len(ranks)):
        rates = [rate for place, rate in placed if place < size]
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
        self._by_path = grouped(readings, lambda each: each.path)
        measured = {path: sorted([each.log_rate for each in alike]) for path, alike in self._by_path.items()}
        self.log_rates: dict[Path, float] = {path: statistics.median(rates) for path, rates in measured.items()}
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
        """Each side's readings; given `witnesses`, only those with one at the other end."""
        found: dict[Side, list[Reading]] = defaultdict(list)
        # A reading far above the healthy rate is a fluke until it has been repeated.
        fluke = -4 * self._noise - self._margin / 2
        for each in readings:
            if self.deficit(each) > fluke:
                sender, receiver = (each.copy.source, True), (each.copy.destination, False)
                if witnesses is None or receiver in witnesses:
                    found[sender].append(each)
                if witnesses is None or sender in witnesses:
                    found[receiver].append(each)
        return found

    def _fast_sides(self, by_side: dict[Side, list[Reading]]) -> set[Side]:
        def is_fast(readings: list[Reading]) -> bool:
            deficit, error = estimate(list(map(self.deficit, readings)), self._noise, self._margin)
            return deficit < min(self._margin, max(self._margin / 2, 2.5 * error))

        def in_every_testcase(readings: list[Reading]) -> bool:
            for alike in grouped(readings, lambda each: each.path).values():
                deficit, error = estimate(list(map(self.deficit, alike)), self._noise, self._margin)
                if len(alike) > 1 and deficit > max(self._margin, 4 * error):
                    return False
            return True

        return {side for side, readings in by_side.items() if is_fast(readings) and in_every_testcase(readings)}

    def _leaders(self, paths: list[Path], readings: Sequence[Reading]) -> set[Side]:
        """Set these paths' rates from their fastest groups. Returns the sides of the GPUs that are in all of them."""
        ranks = _ranks(readings)
        size = len(ranks)
        for path in paths:
            self.log_rates[path], own_size = _fastest_group(self._by_path[path], ranks, self._noise)
            size = min(size, own_size)
        among = (each.copy.ends for each in readings if all(ranks[gpu] < size for gpu in each.copy.ends))
        return {(gpu, sends) for ends in among for gpu in ends for sends in (True, False)}

    def _refit(self, path: Path, witnesses: set[Side]) -> bool:
        """Set the path's rate from all readings between fast sides. False if there are none."""
        deficits = [
            self.deficit(each)
            for each in self._by_path[path]
            if (each.copy.source, True) in witnesses and (each.copy.destination, False) in witnesses
        ]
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
            leaders = self._leaders(paths, readings)
            self._hold_paths_together()
            witnesses = (leaders | self._fast_sides(self._by_side(readings, None))) - slow_inside
            for _ in range(_PASSES):
                for path in paths:
                    if not self._refit(path, witnesses) and slow_inside and (path[0], True) in self.log_rates:
                        self.log_rates[path] = self.log_rates[path[0], True]
                self._hold_paths_together()
                by_side = self._by_side(readings, witnesses)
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
        vouched = {host_of(gpu) for gpu, _ in self.witnesses[True]}
        vouched |= {host_of(gpu) for gpu, _ in self._surely_slow(self.evidence)}
        inside = [each for path, readings in self._by_path.items() if path[1] for each in readings]
        for side, own in self._by_side(inside, None).items() if slow_inside else ():
            if side in slow_inside and host_of(side[0]) not in vouched:
                self.evidence[side] += own

    def _surely_slow(self, by_side: dict[Side, list[Reading]]) -> set[Side]:
        estimates = {
            side: estimate(list(map(self.deficit, own)), self._noise, self._margin) for side, own in by_side.items()
        }
        return {side for side, (deficit, error) in estimates.items() if deficit > max(self._margin, 3 * error)}
