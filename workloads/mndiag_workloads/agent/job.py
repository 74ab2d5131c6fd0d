"""One launch, as seen from one host: its mpirun or daemon, its ranks, and their watchdog."""

import asyncio
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from mndiag_workloads.messages import (
    CRASH,
    HANG,
    Assignment,
    Exited,
    Failure,
    Finished,
    Incident,
    Output,
    Prepare,
    Pulse,
    RankReport,
)
from mndiag_workloads.wire import Message

_MOST_OUTPUT_BYTES = 4 << 20
_OUTPUT_CHUNK_BYTES = 64 << 10
_decode = msgspec.json.Decoder(RankReport).decode


@dataclass
class _Rank:
    gpu: str
    pid: int
    # None while nothing is expected of it: inside MPI_Init, finished or already reported.
    pulse: Pulse | None = None
    silent_s: float = 0.0
    progress: int = 0


class Job:
    def __init__(self, order: Prepare, folder: Path, tell_head: Callable[[Message], None]) -> None:
        self.order = order
        self.deadline_at = time.monotonic() + order.remaining_s
        # Once the job is being ended, ranks that vanish are not news.
        self.ending = False
        self._folder = folder
        self._tell_head = tell_head
        self._ranks: list[_Rank] = []
        self._followers: set[asyncio.Task[object]] = set()
        self._launcher: subprocess.Popen[bytes] | None = None
        self._label: str | None = None
        self._exit_told = False
        self._forwarded: dict[Literal["stdout", "stderr"], int] = {"stdout": 0, "stderr": 0}

    @property
    def gpus_by_pid(self) -> dict[int, str]:
        return {rank.pid: rank.gpu for rank in self._ranks}

    @property
    def progress(self) -> int:
        return sum(rank.progress for rank in self._ranks)

    def start(self, command: list[str], environment: dict[str, str], label: str | None) -> None:
        """Output goes to files: Open MPI 5 drops what is still in a pipe when it exits."""
        self._label = label
        try:
            with (self._folder / "stdout").open("wb") as stdout, (self._folder / "stderr").open("wb") as stderr:
                self._launcher = subprocess.Popen(
                    command, stdout=stdout, stderr=stderr, env=environment, start_new_session=True
                )
        except OSError as error:
            self._tell_head(Output("stderr", f"{error}\n"))
            self._tell_head(Exited(127, label))

    def _incident(self, rank: _Rank, error: str, detail: str) -> None:
        if rank.pulse is not None and not self.ending:
            self._tell_head(Incident(Failure(rank.gpu, rank.pulse.step, error, detail, sticky=True), rank.pulse.copy))
        rank.pulse = None

    async def follow(self, assignment: Assignment, pid: int, lines: asyncio.StreamReader) -> None:
        """Relay one rank's events until its socket closes."""
        rank = _Rank(assignment.gpu, pid)
        self._ranks.append(rank)
        if task := asyncio.current_task():
            self._followers.add(task)
        try:
            while (line := await lines.readline()).endswith(b"\n"):
                message = _decode(line)
                rank.silent_s = 0.0
                if isinstance(message, Pulse):
                    rank.pulse, rank.progress = message, message.progress
                    continue
                if isinstance(message, Finished):
                    rank.pulse = None
                self._tell_head(message)
        except (ConnectionError, ValueError) as error:
            self._incident(rank, CRASH, f"its rank broke off: {error}")
        self._incident(rank, CRASH, "its rank died")

    def tick(self, seconds: float) -> None:
        """Silence is counted in ticks, so that time in which the agent itself stood still is not."""
        for rank in self._ranks:
            rank.silent_s += seconds
            if rank.pulse is not None and rank.silent_s > rank.pulse.quiet_s:
                self._incident(rank, HANG, f"no progress for {rank.silent_s:.1f} s")
        status = None if self._launcher is None or self.ending else self._launcher.poll()
        self._forward_output()
        if status is not None and not self._exit_told:
            self._exit_told = True
            self._tell_head(Exited(status, self._label))

    def _forward_output(self) -> None:
        if self._launcher is None:
            return
        for stream in self._forwarded:
            with (self._folder / stream).open("rb") as file:
                file.seek(self._forwarded[stream])
                while self._forwarded[stream] < _MOST_OUTPUT_BYTES and (chunk := file.read(_OUTPUT_CHUNK_BYTES)):
                    self._forwarded[stream] += len(chunk)
                    self._tell_head(Output(stream, chunk.decode(errors="replace")))

    async def drain(self) -> None:
        """Pass on all that the ranks and mpirun said before they were killed."""
        if self._followers:
            await asyncio.wait(self._followers, timeout=1.0)
        for follower in self._followers:
            follower.cancel()
        self._forward_output()
