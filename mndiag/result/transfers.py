"""The final status of each transfer, pair and GPU, by the specification: a failed pair fails both ends."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from mndiag.findings import Finding, finding
from mndiag.journal.evidence import Attempt, Evidence, is_set_up
from mndiag.journal.history import Pair, cell
from mndiag.result.records import Pairs, Status, Transfer
from mndiag.result.speed import Speed
from mndiag_workloads.testcases import Copy


def _transfer(copy: Copy, status: Status, rate: float | None = None, *why: str | None) -> Transfer:
    shown = None if rate is None else float(f"{rate:.6g}")
    return Transfer(copy.testcase, copy.executor, copy.source, copy.destination, status, shown, *why)


def _attempted(attempt: Attempt) -> Transfer:
    if (failure := attempt.failure) is None:
        return _transfer(attempt.copy, "Pass", attempt.gb_per_s)
    status: Status = "Not Run" if is_set_up(failure) else "Fail"
    return _transfer(attempt.copy, status, None, failure.step, failure.error, str(failure))


class Tally:
    def __init__(self, evidence: Evidence, speed: Speed, abandoned: dict[str, str]) -> None:
        history = evidence.history
        self._evidence = evidence
        self._speed = speed
        self._abandoned = abandoned
        self._impossible = {attempt.copy.id for attempt in speed.impossible}
        self._failed_early = {
            history.pair_of(each.copy) for each in evidence.failures() if history.is_planned(each.copy)
        }
        self.transfers = tuple(map(self._final, history.planned))
        self.confirmations = tuple(
            _attempted(attempt)
            for attempt in evidence.attempts
            if not history.is_planned(attempt.copy) or evidence.settled.get(attempt.copy.id) is not attempt
        )
        self._by_pair: dict[Pair, list[Transfer]] = defaultdict(list)
        for copy, transfer in zip(history.planned, self.transfers, strict=True):
            self._by_pair[history.pair_of(copy)].append(transfer)
        self.pair_statuses: dict[Pair, Status] = {}
        for pair, transfers in self._by_pair.items():
            found = {transfer.status for transfer in transfers}
            self.pair_statuses[pair] = "Fail" if "Fail" in found else "Pass" if found == {"Pass"} else "Not Run"
        counts = Counter(self.pair_statuses.values())
        self.pairs = Pairs(len(self.pair_statuses), counts["Pass"], counts["Fail"], counts["Not Run"])

    def _final(self, copy: Copy) -> Transfer:
        attempt = self._evidence.settled.get(copy.id)
        if attempt is None:
            if self._evidence.history.pair_of(copy) in self._failed_early:
                reason = "its pair had already failed"
            elif gpu := next((gpu for gpu in copy.ends if gpu in self._abandoned), None):
                reason = f"{gpu} was given up: {self._abandoned[gpu]}"
            else:
                reason = "the run ended first"
            return _transfer(copy, "Not Run", None, None, None, reason)
        if attempt.failure is not None:
            return _attempted(attempt)
        if copy.id in self._impossible:
            reason = f"{attempt.gb_per_s:.0f} GB/s is more than the links can carry"
            return _transfer(copy, "Fail", attempt.gb_per_s, "copy", "IMPOSSIBLE_RATE", reason)
        rate = self._speed.best.get(cell(copy), attempt.gb_per_s)
        if self._speed.falls_short(copy):
            reason = f"{rate:.1f} GB/s is below {self._speed.limit(copy).reason}"
            return _transfer(copy, "Fail", rate, "copy", "TOO_SLOW", reason)
        return _transfer(copy, "Pass", rate)

    def gpu_statuses(self, complete: bool) -> dict[str, Status]:
        """In a run that was cut short, a GPU passes only if all of its own pairs did."""
        seen: dict[str, set[Status]] = defaultdict(set)
        for pair, status in self.pair_statuses.items():
            for gpu in pair:
                seen[gpu].add(status)
        return {
            gpu: "Fail"
            if "Fail" in found
            else "Pass"
            if found == {"Pass"} or (complete and "Pass" in found)
            else "Not Run"
            for gpu, found in seen.items()
        }

    def findings(self) -> Iterator[Finding]:
        for pair, transfers in self._by_pair.items():
            if failed := next((each for each in transfers if each.status == "Fail"), None):
                name = failed.testcase.removeprefix("multinode_device_to_device_")
                yield finding(
                    "transfer-failed", f"{failed.reason}, in {name} from {failed.source} to {failed.destination}", pair
                )
