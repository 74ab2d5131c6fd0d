"""The statistics behind the verdict on speed.

Rates are held as logarithms, so that a difference of 0.03 is about 3%. A deficit is how far a rate is
under its reference.
"""

import bisect
import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from mndiag.inventory.grouping import grouped
from mndiag.journal.history import unordered
from mndiag_workloads.testcases import Copy
from mndiag_workloads.wire import Record

# The median distance from the centre of a normal distribution, in standard deviations.
_QUARTILE = 0.6745
# No timer is better than this, whatever a few equal readings suggest.
_LEAST_NOISE = 0.001
# A spread is taken from at most this many readings.
_ENOUGH_READINGS = 4000


class Reading(Record, frozen=True, gc=False):
    """One measured rate."""

    copy: Copy
    log_rate: float
    # No other copy was running.
    alone: bool
    # Its testcase, and whether both ends are in one host. Only readings of one path are compared.
    path: tuple[str, bool]

    @property
    def inside(self) -> bool:
        return self.path[1]


class Estimate(NamedTuple):
    deficit: float
    # Its standard error.
    error: float


def spread(groups: Iterable[Sequence[float]]) -> float:
    """The standard deviation within groups, unmoved by outliers. It errs upwards when there are few values."""
    distances: list[float] = []
    for values in groups:
        if len(values) > 1:
            centre = statistics.median(values)
            distances += (abs(value - centre) for value in values)
    if not distances:
        return math.inf
    return statistics.median(distances) / _QUARTILE * (1 + 1.5 / math.sqrt(len(distances)))


def _spread_of_repeats(readings: Sequence[Reading], ends: Callable[[Copy], Hashable]) -> float:
    """The noise in differences between readings with the same ends, which a slow GPU lowers alike."""
    differences: dict[tuple[object, ...], list[float]] = defaultdict(list)
    for alike in grouped(readings, lambda each: ends(each.copy)).values():
        for first, second in itertools.pairwise(alike):
            differences[first.path, second.path].append(second.log_rate - first.log_rate)
    if sum(map(len, differences.values())) < len(readings) / 4:
        return math.inf
    return spread(differences.values()) / math.sqrt(2)


def noise_of(readings: Sequence[Reading]) -> float:
    """The standard deviation of one reading, as the run itself shows it.

    Faults can only widen a spread, so the narrowest of three is taken.
    """
    readings = readings[:_ENOUGH_READINGS]
    by_path = grouped(readings, lambda each: each.path).values()
    least = min(
        spread([each.log_rate for each in alike] for alike in by_path),
        _spread_of_repeats(readings, unordered),
        _spread_of_repeats(readings, lambda copy: (copy.source, copy.destination)),
    )
    return max(least, _LEAST_NOISE) if least < math.inf else _LEAST_NOISE


def estimate(deficits: Sequence[float], noise: float, margin: float) -> Estimate:
    """A part's deficit: the mean of its readings, without those that noise cannot explain.

    A part that is fast in a quarter of its readings can be fast. Its slow readings have another cause.
    """
    ordered, count = sorted(deficits), len(deficits)
    centre, fast = ordered[(count - 1) // 2], ordered[count // 4]
    if fast < min(margin, centre - noise * (_QUARTILE + 4 / math.sqrt(count))):
        centre = fast
    first = bisect.bisect_left(ordered, -3.5 * noise, key=lambda each: each - centre)
    end = bisect.bisect_right(ordered, 3.5 * noise, key=lambda each: each - centre)
    kept = ordered[first:end]
    return Estimate(statistics.fmean(kept), noise / math.sqrt(len(kept)))
