"""MPI, as the ranks use it: small notes and ordering, never payload.

Every wait is polled. A blocking MPI call would spin, and would look like a hang to the watchdog.
"""

import os
import time
from collections.abc import Callable

from mpi4py import MPI

_NOTE, _TURN = 1, 2
_SPIN_S = 0.0005
_LONGEST_NAP_S = 0.004
_MAX_NOTE_BYTES = 4096


class Peers:
    def __init__(self, keep_alive: Callable[[], None]) -> None:
        self._world = MPI.COMM_WORLD
        self._keep_alive = keep_alive
        self._inbox = bytearray(_MAX_NOTE_BYTES)

    def _wait(self, request: MPI.Request, status: MPI.Status | None = None, spin_s: float = _SPIN_S) -> None:
        started_at = time.monotonic()
        self._keep_alive()
        while not request.Test(status):
            waited_s = time.monotonic() - started_at
            if waited_s < spin_s:
                os.sched_yield()
            else:
                time.sleep(min(waited_s / 8, _LONGEST_NAP_S))
                self._keep_alive()

    def exchange(self, rank: int, note: bytes) -> bytes:
        status = MPI.Status()
        sending = self._world.Isend(note, rank, _NOTE)
        self._wait(self._world.Irecv(self._inbox, rank, _NOTE), status)
        self._wait(sending)
        return bytes(self._inbox[: status.Get_count()])

    def await_turn(self, rank: int) -> None:
        self._wait(self._world.Irecv(self._inbox, rank, _TURN), spin_s=0)

    def hand_turn(self, ranks: tuple[int, ...]) -> None:
        for request in [self._world.Isend(b"", rank, _TURN) for rank in ranks]:
            self._wait(request)

    def barrier(self) -> None:
        self._wait(self._world.Ibarrier(), spin_s=0)
