"""One testcase's rates in a soak: made comparable, with their noise and their healthy rate."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping

from mndiag.request.names import host_of
from mndiag.result.estimates import spread
from mndiag_workloads.messages import Pace

# Steps inside a host may be this much faster or slower than steps between hosts.
_MOST_BETWEEN_PATHS = 1.10
_WINDOWS_TO_REPRODUCE = 3
_NOISE_IN_A_BEST_WINDOW = 3.5
# A quarter of a normal distribution is within this many standard deviations of its centre.
_LOWER_QUARTILE = 0.3186


def _sustained(series: dict[int, float]) -> float:
    """A GPU's best pace over a stretch of windows. One step can be flattered, if its partner started late."""
    rates = [series[at] for at in sorted(series)]
    size = min(max(len(rates) // 8, 3), len(rates))
    return max(statistics.median_low(rates[start : start + size]) for start in range(0, len(rates) - size + 1, size))


def _spread_of_changes(changes: list[float]) -> float:
    """The noise in the changes from one window to the next.

    In a small rack, half of the changes may come from meeting or leaving a slow partner. The smallest
    quarter of them then shows far less noise than all of them do, and is right.
    """
    if len(changes) < 2:
        return 0.0
    of_all, of_smallest = spread([changes]), sorted(map(abs, changes))[len(changes) // 4] / _LOWER_QUARTILE
    return of_smallest if of_smallest < of_all / 4 else of_all


def _upper_quartile(rates: list[float]) -> float:
    return sorted(rates)[len(rates) * 3 // 4]


def _same_host_factor(paces: Mapping[str, Mapping[int, Pace]]) -> float:
    """How much faster steps inside a host are.

    A slow host raises the other hosts' ratios, and a slow GPU lowers its siblings'. Neither changes its own.
    """
    ratios: dict[str, list[float]] = defaultdict(list)
    for gpu, series in paces.items():
        inside = [pace.inside_gb_per_s for pace in series.values() if pace.inside_gb_per_s]
        between = [pace.between_gb_per_s for pace in series.values() if pace.between_gb_per_s]
        if inside and between:
            ratios[host_of(gpu)].append(_upper_quartile(inside) / _upper_quartile(between))
    factor = statistics.median_low(map(statistics.median_high, ratios.values())) if ratios else 1.0
    return min(max(factor, 1 / _MOST_BETWEEN_PATHS), _MOST_BETWEEN_PATHS)


class SoakRates:
    def __init__(self, paces: Mapping[str, Mapping[int, Pace]]) -> None:
        factor = _same_host_factor(paces)

        def comparable(pace: Pace) -> float:
            is_inside = pace.inside_gb_per_s == pace.gb_per_s
            return max(pace.gb_per_s / factor, pace.between_gb_per_s) if is_inside else pace.gb_per_s

        # By GPU and window, as if every step had been between hosts.
        self.series = {gpu: {at: comparable(own[at]) for at in sorted(own)} for gpu, own in paces.items()}
        changes = [math.log(b / a) for own in self.series.values() for a, b in itertools.pairwise(own.values())]
        # The standard deviation of one window's pace, as a fraction.
        self.noise = _spread_of_changes(changes) / math.sqrt(2)
        usual = _upper_quartile(list(map(_sustained, self.series.values())))
        self.healthy_gb_per_s = max(usual, self._fast_minority())

    def _fast_minority(self) -> float:
        """A rate that two GPUs have reached again and again. Where most are slow, the rest seldom meet each other."""
        bests = sorted(
            sorted(own.values())[-_WINDOWS_TO_REPRODUCE]
            for own in self.series.values()
            if len(own) >= _WINDOWS_TO_REPRODUCE
        )
        return bests[-2] * math.exp(-_NOISE_IN_A_BEST_WINDOW * self.noise) if len(bests) > 1 else 0.0
