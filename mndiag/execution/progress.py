"""Progress on stderr: a bar on a terminal, a plain line now and then elsewhere."""

import contextlib
import sys
import threading
import time
from datetime import timedelta
from types import TracebackType
from typing import Self

_LINE_INTERVAL_S = 10.0
_BAR_INTERVAL_S = 0.2


class Progress:
    """Drawn by a thread of its own, so that a blocked terminal cannot hold up the run."""

    def __init__(self, simulated: bool) -> None:
        self._prefix = "SIMULATED: " if simulated else ""
        self.phase = "inventory"
        self.total = 0
        self._done = 0
        self._failed = 0
        self._first_done_at = 0.0
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def count(self, failed: bool) -> None:
        self._first_done_at = self._first_done_at or time.monotonic()
        self._done += 1
        self._failed += failed

    def expect(self, transfers: int) -> None:
        self.total = self._done + transfers

    def describe(self) -> str:
        words = [self._prefix + self.phase]
        if self.total:
            words.append(f"{self._done:,} of {self.total:,} transfers")
        if self._failed:
            words.append(f"{self._failed:,} failed")
        if 1 < self._done < self.total:
            each_s = (time.monotonic() - self._first_done_at) / (self._done - 1)
            words.append(f"about {timedelta(seconds=round(each_s * (self.total - self._done)))} left")
        return ", ".join(words)

    def _show(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            if sys.stderr.isatty():
                self._show_bar()
            while not self._over.wait(_LINE_INTERVAL_S):
                print(f"mndiag: {self.describe()}", file=sys.stderr, flush=True)

    def _show_bar(self) -> None:
        from rich import console, progress

        columns = progress.BarColumn(12), progress.TextColumn("{task.description}", markup=False)
        terminal = console.Console(stderr=True)
        if not terminal.is_interactive:
            return
        with progress.Progress(
            *columns, console=terminal, transient=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
        ) as bar:
            task = bar.add_task(self.describe(), total=None)
            while not self._over.wait(_BAR_INTERVAL_S):
                bar.update(
                    task, description=self.describe(), total=self.total or None, completed=self._done, refresh=True
                )

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._over.set()
        self._thread.join(1)
