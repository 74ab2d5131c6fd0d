"""One launch, as seen from one host: its mpirun or daemon, its ranks, and their watchdog."""

import asyncio
import os
import select
import socket
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from mndiag_workloads import activity
from mndiag_workloads.messages import (
    CRASH,
    HANG,
    STOPPED,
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
from mndiag_workloads.processes import is_stopped
from mndiag_workloads.wire import Message

_MOST_OUTPUT_BYTES = 4 << 20
_CHUNK_BYTES = 64 << 10
_decode = msgspec.json.Decoder(RankReport).decode


@dataclass
class _Rank:
    gpu: str
    number: int
    pid: int
    line: socket.socket
    gone: asyncio.Event
    unread: bytes = b""
    # None while nothing is expected of it: inside MPI_Init, finished or already reported.
    pulse: Pulse | None = None
    silent_s: float = 0.0
    progress: int = 0


class Job:
    def __init__(self, order: Prepare, folder: Path, tell_head: Callable[..., None]) -> None:
        self.order = order
        self.deadline_at = time.monotonic() + order.remaining_s
        # Once the job is being ended, ranks that vanish are not news.
        self.ending = False
        self._folder = folder
        self._tell_head = tell_head
        self._ranks: list[_Rank] = []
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
            step, copy = rank.pulse.step, rank.pulse.copy
            doing = activity.read(str(self._folder), rank.number)
            if error == HANG and is_stopped(rank.pid):
                step, copy, detail = "mpi", None, STOPPED
            elif doing == activity.AWAY and step != "open":
                step, copy = "mpi", None
            elif doing == activity.QUEUEING and error == HANG:
                step, copy = "queue", None
            self._tell_head(Incident(Failure(rank.gpu, step, error, detail, sticky=True), copy))
        rank.pulse = None

    async def follow(self, assignment: Assignment, pid: int, line: socket.socket) -> None:
        """Relay one rank's events until its socket closes.

        They are read at each tick, which is far cheaper than waking for each. Only a hang-up is
        heard at once, since the order of deaths says which rank took the others with it.
        """
        rank, loop = _Rank(assignment.gpu, assignment.rank, pid, line, asyncio.Event()), asyncio.get_running_loop()
        self._ranks.append(rank)
        with line, select.epoll() as hang_up:
            hang_up.register(line, select.EPOLLRDHUP)
            loop.add_reader(hang_up, self._listen, rank)
            try:
                await rank.gone.wait()
            finally:
                rank.gone.set()
                loop.remove_reader(hang_up)

    def _listen(self, rank: _Rank) -> None:
        if rank.gone.is_set():
            return
        news: list[Message] = []
        cause: str | None = "its rank died"
        try:
            while chunk := rank.line.recv(_CHUNK_BYTES):
                *lines, rank.unread = (rank.unread + chunk).split(b"\n")
                rank.silent_s = 0.0
                for message in map(_decode, lines):
                    if isinstance(message, Pulse):
                        rank.pulse, rank.progress = message, message.progress
                        continue
                    if isinstance(message, Finished):
                        rank.pulse = None
                    news.append(message)
        except BlockingIOError:
            cause = None
        except (ConnectionError, ValueError) as error:
            cause = f"its rank broke off: {error}"
        if news:
            self._tell_head(*news)
        if cause is not None:
            self._incident(rank, CRASH, cause)
            rank.gone.set()

    def tick(self, seconds: float) -> None:
        """Silence is counted in ticks, so that time in which the agent itself stood still is not."""
        for rank in self._ranks:
            rank.silent_s += seconds
            self._listen(rank)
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
            if os.stat(f"{self._folder}/{stream}").st_size == self._forwarded[stream]:
                continue
            with (self._folder / stream).open("rb") as file:
                file.seek(self._forwarded[stream])
                while self._forwarded[stream] < _MOST_OUTPUT_BYTES and (chunk := file.read(_CHUNK_BYTES)):
                    self._forwarded[stream] += len(chunk)
                    self._tell_head(Output(stream, chunk.decode(errors="replace")))

    def drain(self) -> None:
        """Pass on all that the ranks and mpirun said before they were killed."""
        for rank in self._ranks:
            self._listen(rank)
            rank.gone.set()
        self._forward_output()
