"""Which copies to measure again, until the evidence decides who is slow."""

import itertools
import math
import random
import statistics
from collections import Counter

from mndiag.inventory.grouping import grouped
from mndiag.journal.history import Cell, cell, unordered
from mndiag.request.names import host_of
from mndiag.result.analysis import Analysis
from mndiag.result.diagnosis import is_confirmed
from mndiag.result.estimates import Reading
from mndiag.result.reference import LEAD_ERRORS, READINGS_TO_REPRODUCE
from mndiag.result.slow_parts import READINGS_ALONE, Standing, readings_to_clear
from mndiag_workloads.testcases import BY_NAME

# What the journal calls these suspicions, and how many waves each gets.
_SPEED, _FAST = "speed", "fast"
_MOST_WAVES = 6
# A scope is measured at most this often. A run that would need more is too noisy.
_MOST_READINGS = 64
_MOST_FAST_GROUPS = 8
_MOST_PAIR_REPEATS = 6
# When a limit is missed all over, this many cells measured alone speak for the rest.
_ENOUGH_REPEATS = 32

Suspicions = dict[tuple[str, str], list[Cell]]


class Remeasuring:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._speed = analysis.speed
        self._history = analysis.history
        self._uses: Counter[str] = Counter()
        self._failed_pairs = {unordered(each.copy) for each in analysis.evidence.failures()}
        suspects = analysis.failures
        self._failing = analysis.unusable.union(*(each.where for each in suspects if each.kind == "gpu"))
        self._cut_off = {host for each in suspects if each.kind in ("host", "partition") for host in each.where}

    def _can_run(self, first: str, second: str) -> bool:
        hosts = {host_of(first), host_of(second)}
        return (
            self._failing.isdisjoint((first, second))
            and (len(hosts) == 1 or self._cut_off.isdisjoint(hosts))
            and (min(first, second), max(first, second)) not in self._failed_pairs
        )

    def _has_waves(self, kind: str, gpu: str) -> bool:
        return self._history.suspicions[kind, gpu] < _MOST_WAVES

    def _groups(self) -> list[dict[str, list[Reading]]]:
        """The readings of each pair, and those inside each host, by a name for the journal."""
        readings = self._speed.readings
        pairs = grouped(readings, lambda each: " ".join(unordered(each.copy)))
        return [pairs, grouped((each for each in readings if each.inside), lambda each: host_of(each.copy.source))]

    def _fast_groups(self) -> Suspicions:
        """Pairs and hosts that may beat the healthy rate. If they go on doing so, the rest are slow."""
        speed, leads = self._speed, []
        if min(speed.reference.deficits(speed.readings)) >= -speed.margin / 2:
            return {}
        # Enough for a lead of one margin to count.
        enough = min(
            max(math.ceil((LEAD_ERRORS * speed.noise / speed.margin) ** 2), READINGS_TO_REPRODUCE), _MOST_READINGS
        )
        for groups in self._groups():
            # About the lead that the luckiest of so many groups has by chance.
            by_luck = math.sqrt(2 * math.log(max(len(groups), 2)))
            for name, readings in groups.items():
                deficits = speed.reference.deficits(readings)
                lead = -statistics.median_high(deficits)
                if lead > max(speed.margin / 2, by_luck * speed.noise / math.sqrt(len(deficits))):
                    leads.append((lead, name, readings))
        wanted: Suspicions = {}
        for _, name, readings in sorted(leads, key=lambda each: -each[0])[:_MOST_FAST_GROUPS]:
            for alike in grouped(readings, lambda each: each.path).values():
                cells = [key for key in dict.fromkeys(cell(each.copy) for each in alike) if self._can_run(*key[1:])]
                if cells and len(alike) < enough and self._has_waves(_FAST, name):
                    more = min(enough - len(alike), max(len(alike), READINGS_ALONE))
                    wanted.setdefault((_FAST, name), []).extend(itertools.islice(itertools.cycle(cells), more))
        return wanted

    def _partners(self, gpu: str, sends: bool, inside: bool | None) -> list[str]:
        """GPUs that are fast in the other direction. Those on other hosts are preferred."""
        for path in (False, True) if inside is None else (inside,):
            partners = [
                other
                for other, other_sends in sorted(self._speed.reference.witnesses[path])
                if other_sends != sends
                and other != gpu
                and (host_of(other) == host_of(gpu)) == path
                and self._can_run(gpu, other)
            ]
            if partners:
                random.Random(f"{self._history.request.seed} {gpu} {len(self._history.copies)}").shuffle(partners)
                return sorted(partners, key=self._uses.__getitem__)
        # A host that is slow inside has no fast GPU to offer.
        siblings = (each.id for each in self._history.inventory().active if inside and each.host == host_of(gpu))
        return [other for other in siblings if other != gpu and self._can_run(gpu, other)]

    def _measurements(self, standing: Standing, count: int) -> list[Cell]:
        gpu, sends, inside, testcase = standing.scope
        testcases = [BY_NAME[name] for name in ([testcase] if testcase else self._speed.healthy)]
        sides = (True, False) if sends is None else (sends,)
        partners = {side: self._partners(gpu, side, inside) for side in sides}
        kinds = itertools.cycle([(each, side) for each in testcases for side in sides if partners[side]])
        cells = []
        for number, (each, side) in enumerate(itertools.islice(kinds, count)):
            partner = partners[side][number % len(partners[side])]
            self._uses[partner] += 1
            cells.append(
                (each.name, gpu, partner) if side == (each.direction == "write") else (each.name, partner, gpu)
            )
        return cells

    def _doubtful_scopes(self) -> Suspicions:
        speed = self._speed
        to_clear = readings_to_clear(speed.noise, speed.margin)
        undecided = grouped(self._analysis.undecided, lambda each: each.scope.gpu)
        wanted: Suspicions = {}
        for name, gpu in speed.gpus.items():
            if gpu.slow:
                standings = gpu.near_margin if is_confirmed(gpu.slow, speed) else gpu.slow[:1]
            else:
                standings = undecided.get(name, gpu.near_margin)
                if to_clear > _MOST_READINGS:
                    standings = [each for each in standings if each.is_suspect]
            for each in standings if self._has_waves(_SPEED, name) else ():
                if each.alone < _MOST_READINGS:
                    count = max(min(to_clear, _MOST_READINGS) - each.alone, each.alone, READINGS_ALONE + 1)
                    wanted.setdefault((_SPEED, name), []).extend(self._measurements(each, count))
        return {suspicion: cells for suspicion, cells in wanted.items() if cells}

    def suspicions(self) -> Suspicions:
        """The next wave of measurements about GPUs. The healthy rate is settled first."""
        if self._speed.reference.is_flat:
            return {}
        return self._fast_groups() or self._doubtful_scopes()

    def _is_in_doubt(self, key: Cell, repeats: int) -> bool:
        speed, pair = self._speed, (min(key[1:]), max(key[1:]))
        if key in speed.outliers and repeats < READINGS_ALONE:
            return True
        return pair in speed.suspect_pairs and not speed.is_slow_pair(pair) and repeats < _MOST_PAIR_REPEATS

    def _cells_inside(self, host: str) -> list[Cell]:
        gpus = [gpu.id for gpu in self._history.inventory().active if gpu.host == host]
        pairs = [pair for pair in itertools.permutations(gpus, 2) if self._can_run(*pair)]
        return [(testcase, *pair) for testcase in self._speed.healthy for pair in pairs]

    def cells(self) -> list[Cell]:
        """Slow cells that no slow GPU accounts for, to be measured alone."""
        speed, history = self._speed, self._history
        if not (speed.outliers or speed.suspect_pairs or speed.too_slow):
            return []
        repeats = Counter(map(cell, history.copies[len(history.planned) :]))
        unexplained = [
            key for key in speed.best if speed.slow_gpus.keys().isdisjoint(key[1:]) and self._can_run(*key[1:])
        ]
        wishes = [key for key in unexplained if self._is_in_doubt(key, repeats[key])]
        # One slow cell inside a host may stand for the whole host.
        for host in sorted({host_of(key[1]) for key in wishes if repeats[key] and host_of(key[1]) == host_of(key[2])}):
            wishes += (key for key in self._cells_inside(host) if key not in speed.best)
        for testcase, cells in grouped(unexplained, lambda key: key[0]).items():
            short = [key for key in cells if key in speed.too_slow and key not in speed.outliers and not repeats[key]]
            tried = [key for key in cells if repeats[key]]
            if len(tried) < _ENOUGH_REPEATS:
                wishes += random.Random(f"{history.request.seed} {testcase}").sample(
                    short, min(len(short), _ENOUGH_REPEATS)
                )
            elif not speed.too_slow.issuperset(tried):
                wishes += short
        return wishes
