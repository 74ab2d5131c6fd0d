"""One rank's share of a soak: its endless turns, and its rates summed up window by window."""

import itertools
import time
from collections.abc import Iterator, Sequence

from mndiag_workloads.messages import Outcome, Pace, Soak, Soaked, Turn
from mndiag_workloads.soak import pace_of, soak_step


class Soaking:
    def __init__(self, soak: Soak, ranks: Sequence[str], me: str) -> None:
        self._soak = soak
        self._ranks = tuple(range(len(ranks)))
        self._me = me
        self._began_at: float | None = None
        self._at_s = soak.begins_at_s
        self._steps = 0
        self._copies = 0
        self._paces: dict[str, Pace] = {}

    def turns(self) -> Iterator[Turn]:
        for number in itertools.count():
            own = tuple(copy for copy in soak_step(self._soak, number) if self._me in copy.ends)
            yield Turn(own[0].step, own, self._ranks, concurrent=True)

    def begin(self) -> None:
        """The clock starts once all ranks are there."""
        self._began_at = self._began_at or time.monotonic()

    @property
    def is_over(self) -> bool:
        """Not before each testcase has had a step."""
        soak = self._soak
        return self._at_s >= soak.begins_at_s + soak.seconds and self._steps >= len(soak.testcases)

    def add(self, turn: Turn, outcomes: Sequence[Outcome]) -> list[Soaked]:
        """Take in a step. Returns the window that it has closed, if any."""
        now = time.monotonic()
        at_s, report_s = self._soak.begins_at_s + now - (self._began_at or now), self._soak.report_s
        closed = self.flush() if at_s // report_s > self._at_s // report_s else []
        self._at_s, self._steps = at_s, self._steps + 1
        rates = {outcome.copy: outcome.gb_per_s for outcome in outcomes if outcome.gb_per_s}
        if len(rates) == len(turn.copies):
            pace = pace_of(self._me, {copy: rates[copy.id] for copy in turn.copies}, len(self._ranks))
            testcase = turn.copies[0].testcase
            self._paces[testcase] = pace.merged(self._paces.get(testcase))
            self._copies += 1
        return closed

    def flush(self) -> list[Soaked]:
        window = Soaked(self._me, self._at_s, self._copies, self._paces)
        self._copies, self._paces = 0, {}
        return [window] if window.copies else []
