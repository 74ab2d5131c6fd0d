"""MPI, as the ranks use it: small notes and ordering, never payload.

Every wait is polled. A blocking MPI call would spin, and would look like a hang to the watchdog.
"""

import mmap
import os
import time
from collections.abc import Callable, Sequence

import msgspec
from mpi4py import MPI

_NOTE, _TURN = 1, 2
_SPIN_S = 0.0005
_GATE_SPIN_S = 0.05
_LONGEST_NAP_S = 0.004
_MAX_NOTE_BYTES = 16 << 20
_decode_notes = msgspec.msgpack.Decoder(list[bytes]).decode


class Peers:
    def __init__(self, keep_alive: Callable[[], None]) -> None:
        self._world = MPI.COMM_WORLD
        self._rank = self._world.Get_rank()
        self._keep_alive = keep_alive
        # Mapped, so that only the part in use takes memory.
        self._inbox = mmap.mmap(-1, _MAX_NOTE_BYTES)
        self._status = MPI.Status()

    def _wait(self, request: MPI.Request, spin_s: float = _SPIN_S) -> None:
        started_at = time.monotonic()
        self._keep_alive()
        while not request.Test(self._status):
            waited_s = time.monotonic() - started_at
            if waited_s < spin_s:
                os.sched_yield()
            else:
                time.sleep(min(waited_s / 8, _LONGEST_NAP_S))
                self._keep_alive()

    def _receive(self, rank: int, tag: int, spin_s: float) -> bytes:
        self._wait(self._world.Irecv(self._inbox, rank, tag), spin_s)
        return self._inbox[: self._status.Get_count()]

    def _send(self, ranks: Sequence[int], tag: int, data: bytes) -> None:
        for request in [self._world.Isend(data, rank, tag) for rank in ranks]:
            self._wait(request)

    def gather(self, ranks: Sequence[int], note: bytes, spin: bool = False) -> list[bytes]:
        """Every member's note, once all have given one. Two swap directly; more go through the first."""
        spin_s = _GATE_SPIN_S if spin else _SPIN_S
        others = [rank for rank in ranks if rank != self._rank]
        if len(others) > 1 and self._rank == ranks[0]:
            notes = [note, *(self._receive(rank, _NOTE, spin_s) for rank in others)]
            self._send(others, _NOTE, msgspec.msgpack.encode(notes))
            return notes
        sending = self._world.Isend(note, others[0], _NOTE)
        answer = self._receive(others[0], _NOTE, spin_s)
        self._wait(sending)
        return _decode_notes(answer) if len(others) > 1 else [note, answer]

    def await_turn(self, rank: int) -> None:
        self._receive(rank, _TURN, spin_s=0)

    def hand_turn(self, ranks: Sequence[int]) -> None:
        self._send(ranks, _TURN, b"")

    def barrier(self) -> None:
        self._wait(self._world.Ibarrier(), spin_s=0)
