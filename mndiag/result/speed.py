"""Judging rates. Like is compared with like: one testcase at the run's one size."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from mndiag.inventory.grouping import grouped
from mndiag.inventory.skus import SKUS
from mndiag.journal.evidence import Attempt, Evidence
from mndiag.journal.history import Cell, cell
from mndiag.request.records import Baseline
from mndiag_workloads.testcases import BY_NAME, Copy

# Healthy cells differ by 0.3%, and one link of 18 is 5.6%.
DEFAULT_DEVIATION_PERCENT = 3.0
# Not the median: one slow host of two slows 79% of the cells.
_HEALTHY_PERCENTILE = 0.95
_IMPOSSIBLE_FACTOR = 1.2


class Limit(NamedTuple):
    gb_per_s: float
    reason: str


class Speed:
    def __init__(self, evidence: Evidence) -> None:
        self._request = request = evidence.history.request
        skus = {gpu.report.sku for gpu in evidence.history.inventory().active}
        self.link_gb_per_s = max((SKUS[sku].link_gb_per_s for sku in skus if sku in SKUS), default=math.inf)
        self._floor_gb_per_s = min((SKUS[sku].floor_gb_per_s for sku in skus if sku in SKUS), default=0)
        self.impossible: list[Attempt] = []
        self.measurements: list[Attempt] = []
        # Interference only ever slows a copy, so a cell's best measurement is its truest.
        self.best: dict[Cell, float] = {}
        for attempt in evidence.passes():
            rate = attempt.gb_per_s or 0.0
            if rate > self.link_gb_per_s * _IMPOSSIBLE_FACTOR and request.same_gpu is None:
                self.impossible.append(attempt)
            elif request.measures_speed and BY_NAME[attempt.copy.testcase].is_judged:
                self.measurements.append(attempt)
                if rate >= self.best.get(key := cell(attempt.copy), 0):
                    self.best[key] = rate
        # A narrowed run's few reference cells must not be outnumbered by its planned ones.
        planned = set(map(cell, evidence.history.planned)) if request.is_narrowed else set()
        self.healthy: dict[str, float] = {}
        for (testcase, _), cells in grouped(self.best, lambda each: (each[0], each in planned)).items():
            rates = sorted(map(self.best.__getitem__, cells))
            upper = rates[math.ceil(len(rates) * _HEALTHY_PERCENTILE) - 1]
            self.healthy[testcase] = max(upper, self.healthy.get(testcase, 0))
        least = {testcase: self.outlier_gb_per_s(testcase) for testcase in self.healthy}
        self.outliers = {each for each, rate in self.best.items() if rate < least[each[0]]}
        # Only a baseline's limit depends on the GPUs.
        floors = {} if request.baseline else {testcase: self._limit(testcase, ()) for testcase in self.healthy}
        self.too_slow = {
            each
            for each, rate in self.best.items()
            if rate < (floors.get(each[0]) or self._limit(each[0], each[1:])).gb_per_s
        }

    def outlier_gb_per_s(self, testcase: str) -> float:
        percent = min(DEFAULT_DEVIATION_PERCENT, self._request.max_deviation_percent or math.inf)
        return self.healthy[testcase] * (1 - percent / 100)

    def is_outlier(self, copy: Copy) -> bool:
        return cell(copy) in self.outliers

    def limit(self, copy: Copy) -> Limit:
        """The highest of the limits that the user has set for this copy."""
        return self._limit(copy.testcase, copy.ends)

    def _limit(self, testcase: str, ends: Iterable[str]) -> Limit:
        request, limits = self._request, [Limit(0, "")]
        percent = request.max_deviation_percent or DEFAULT_DEVIATION_PERCENT
        if request.min_gb_per_s is not None:
            limits.append(Limit(request.min_gb_per_s, f"the floor of {request.min_gb_per_s:g} GB/s"))
        if request.policy is not None and (stated := request.policy.floor_for(testcase)):
            limits.append(Limit(stated, f"the policy's floor of {stated:g} GB/s"))
        elif request.policy is not None and request.min_gb_per_s is None:
            limits.append(Limit(self._floor_gb_per_s, f"this SKU's floor of {self._floor_gb_per_s:g} GB/s"))
        if request.max_deviation_percent is not None or request.policy is not None:
            allowed = self.healthy[testcase] * (1 - percent / 100)
            limits.append(Limit(allowed, f"the healthy rate by more than {percent:g}%"))
        if (baseline := request.baseline) and testcase in baseline.healthy_gb_per_s:
            usual, medians = baseline.healthy_gb_per_s[testcase], baseline.gpu_gb_per_s[testcase]
            earlier = min(medians.get(gpu, usual) for gpu in ends)
            limits.append(
                Limit(earlier * (1 - percent / 100), f"the baseline's {earlier:.0f} GB/s by more than {percent:g}%")
            )
        return max(limits)

    def falls_short(self, copy: Copy) -> bool:
        return bool(self.too_slow) and cell(copy) in self.too_slow

    def as_baseline(self, run_dir: str, uuids: dict[str, str]) -> Baseline:
        """Slow cells are left out: a fault of the past must not excuse the same fault today."""
        rates: dict[str, dict[str, list[float]]] = {testcase: defaultdict(list) for testcase in self.healthy}
        for (testcase, *ends), rate in self.best.items():
            if rate >= self.outlier_gb_per_s(testcase):
                for gpu in ends:
                    rates[testcase][gpu].append(rate)
        medians = {name: {gpu: statistics.median(each) for gpu, each in gpus.items()} for name, gpus in rates.items()}
        return Baseline(run_dir, uuids, self.healthy, medians)
