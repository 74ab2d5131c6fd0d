"""What a soak's time series show: rates that sag, errors that climb, and GPUs that are held back."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

from mndiag.findings import Finding, counted, finding, halts, statuses
from mndiag.journal.history import History
from mndiag.request.names import fold, host_of, listed
from mndiag.result.localise import PARTNERS_TO_CONVICT
from mndiag.result.records import Culprit, GpuSeries, SoakResult
from mndiag.result.speed import DEFAULT_DEVIATION_PERCENT, healthy_rate
from mndiag_workloads.host_report import GpuVitals, error_totals
from mndiag_workloads.messages import Pace
from mndiag_workloads.testcases import BY_NAME

# A GPU's best step must be slow in this many windows in a row; or in fewer, if the soak ended first.
_WINDOWS_TO_SAG, _WINDOWS_AT_THE_END = 4, 2


class _Sag(NamedTuple):
    gpu: str
    testcase: str
    windows: list[int]
    gb_per_s: float
    partners: set[str]
    # The partners that kept their own pace meanwhile, and so cannot be the cause.
    witnesses: set[str]
    from_the_start: bool


class SoakReading:
    def __init__(self, history: History) -> None:
        self._history = history
        self._request = history.request
        self._log = history.soak
        self.healthy = {
            testcase: healthy_rate([max(pace.gb_per_s for pace in series.values()) for series in gpus.values()])
            for testcase, gpus in self._log.paces.items()
        }
        # A floor is meant for one-way copies, where the run has any.
        one_way = any(BY_NAME[name].is_judged for name in self._request.parameters.testcases)
        self._floor_gb_per_s = 0.0 if one_way else self._request.min_gb_per_s or 0.0

    def _sags(self, testcase: str) -> Iterator[_Sag]:
        percent = self._request.max_deviation_percent or DEFAULT_DEVIATION_PERCENT
        least, gpus = max(self.healthy[testcase] * (1 - percent / 100), self._floor_gb_per_s), self._log.paces[testcase]
        good = {gpu: [at for at, pace in series.items() if pace.gb_per_s >= least] for gpu, series in gpus.items()}
        for gpu, series in gpus.items():
            for slow, run in itertools.groupby(sorted(series.items()), lambda each: each[1].gb_per_s < least):
                paces: dict[int, Pace] = dict(run)
                needed = min(_WINDOWS_AT_THE_END if max(series) in paces else _WINDOWS_TO_SAG, len(series))
                if slow and len(paces) >= needed:
                    first, last = min(paces), max(paces)
                    partners = {partner for pace in paces.values() for partner in pace.partners}
                    witnesses = {each for each in partners if any(first < at <= last for at in good.get(each, ()))}
                    rate = statistics.median(pace.gb_per_s for pace in paces.values())
                    yield _Sag(gpu, testcase, list(paces), rate, partners, witnesses, first == min(series))

    def _culprit(self, sags: list[_Sag], where: tuple[str, ...], certain: bool, subject: str) -> Culprit:
        first = min(sags, key=lambda sag: sag.windows[0])
        began_s = 0.0 if first.from_the_start else first.windows[0] * self._log.window_s
        when = "from the start of the soak" if first.from_the_start else f"from about {began_s:.4g} s into the soak"
        healthy = self.healthy[first.testcase]
        message = f"{subject} ran slow {when}: {first.gb_per_s:.0f} GB/s in {first.testcase}"
        if first.gb_per_s < self._floor_gb_per_s:
            message += f", below the floor of {self._floor_gb_per_s:g} GB/s."
        else:
            message += f", {100 * (1 - first.gb_per_s / healthy):.1f}% under the healthy {healthy:.0f}."
        fails = self._request.max_deviation_percent or any(sag.gb_per_s < self._floor_gb_per_s for sag in sags)
        said = finding("sag", message, where, severity="error" if fails else "warning")
        return Culprit("gpu" if "/" in where[0] else "fabric", where, certain, said, began_s=began_s)

    def culprits(self) -> Iterator[Culprit]:
        if not self._request.measures_speed:
            return
        by_gpu: dict[str, list[_Sag]] = {}
        for sag in (sag for testcase in self.healthy for sag in self._sags(testcase)):
            by_gpu.setdefault(sag.gpu, []).append(sag)
        witnesses = {gpu: set().union(*(sag.witnesses for sag in sags)) for gpu, sags in by_gpu.items()}
        named = {gpu for gpu in by_gpu if len(witnesses[gpu]) >= 2}
        for gpu in sorted(named):
            certain = len(witnesses[gpu] - named) >= max(
                min(PARTNERS_TO_CONVICT, len(self._log.copies) - len(named)), 2
            )
            yield self._culprit([sag for sag in by_gpu[gpu] if sag.witnesses], (gpu,), certain, gpu)
        if rest := [sag for gpu in by_gpu.keys() - named for sag in by_gpu[gpu] if not sag.partners <= named]:
            gpus = {sag.gpu for sag in rest}
            hosts = tuple(sorted(set(map(host_of, gpus))))
            yield self._culprit(rest, hosts, False, f"{counted(len(gpus), 'GPU')} of {fold(hosts)}")

    def began_s(self, gpu: str, shows: Callable[[GpuVitals], object]) -> float | None:
        """When the GPU's vitals first showed that."""
        windows = [at for at, vitals in self._log.vitals.get(gpu, {}).items() if shows(vitals)]
        return min(windows) * self._log.window_s if windows else None

    def shortfall(self, others: list[Finding]) -> Iterator[Finding]:
        """A soak that was cut short, or left a GPU out, is never a pass. `others` may say why already."""
        planned_s, log = self._request.parameters.soak_s, self._log
        idle = [gpu.id for gpu in self._history.inventory().active if not log.copies[gpu.id]]
        if planned_s and self._history.planned and not halts(others) and (idle or log.seconds < planned_s):
            message = f"The soak ran for {min(log.seconds, planned_s):.0f} of {planned_s} s"
            message += f", without {listed(idle)}." if idle and log.copies else "."
            yield finding("soak-incomplete", message, severity="warning" if statuses(others) else None)

    def _series(self, gpu: str) -> GpuSeries:
        log, links = self._log, self._history.inventory().gpus[gpu].report.health.links
        windows = range(min(math.floor(log.seconds / log.window_s) + 1, log.windows))
        readings = [log.vitals.get(gpu, {}).get(at, GpuVitals(0)) for at in windows]

        def column(name: str, less: int | None = 0) -> tuple[int | None, ...]:
            values = (getattr(each, name) for each in readings)
            return tuple(None if value is None or less is None else max(value - less, 0) for value in values)

        rates = {
            testcase: tuple(round(gpus[gpu][at].gb_per_s, 1) if at in gpus[gpu] else None for at in windows)
            for testcase, gpus in log.paces.items()
            if gpu in gpus
        }
        gauges = map(column, ("temperature_c", "power_w", "sm_mhz", "throttle_reasons"))
        return GpuSeries(gpu, rates, *gauges, *map(column, ("link_errors", "corrected_errors"), error_totals(links)))

    def result(self) -> SoakResult | None:
        log, planned_s = self._log, self._request.parameters.soak_s
        if not (planned_s and self._history.planned):
            return None
        healthy = {testcase: round(rate, 2) for testcase, rate in self.healthy.items()}
        gpus = tuple(self._series(gpu) for gpu in self._history.inventory().gpus if log.copies[gpu])
        return SoakResult(planned_s, round(log.seconds, 2), log.copies.total(), log.window_s, healthy, gpus)
