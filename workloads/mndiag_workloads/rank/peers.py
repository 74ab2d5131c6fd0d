"""MPI, as the ranks use it: small notes and ordering, never payload.

Every wait is polled. A blocking MPI call would spin, and would look like a hang to the watchdog.
"""

import mmap
import os
import time
from collections.abc import Callable, Sequence
from functools import partial

import msgspec
from mpi4py import MPI

from mndiag_workloads.rank.doorbell import Doorbell

_NOTE, _TURN = 1, 2
_SPIN_S = 0.0005
_GATE_SPIN_S = 0.05
_LONGEST_NAP_S = 0.002
_MAX_NOTE_BYTES = 16 << 20
_decode_notes = msgspec.msgpack.Decoder(list[bytes]).decode

# Done again and again in place of waiting, for as long as it returns True.
Chore = Callable[[], bool]


def _nap(waited_s: float) -> None:
    time.sleep(min(waited_s / 8, _LONGEST_NAP_S))


class Peers:
    def __init__(self, doorbell: Doorbell, keep_alive: Callable[[], None]) -> None:
        # Then the cores are free, and a short spin is quicker than being woken.
        self.one_at_a_time = False
        self._world = MPI.COMM_WORLD
        self._rank = self._world.Get_rank()
        self._doorbell = doorbell
        self._keep_alive = keep_alive
        # Mapped, so that only the part in use takes memory.
        self._inbox = mmap.mmap(-1, _MAX_NOTE_BYTES)
        self._status = MPI.Status()

    def _wait(self, request: MPI.Request, spin_s: float, rest: Callable[[float], None]) -> None:
        started_at = time.monotonic()
        while not request.Test(self._status):
            if (waited_s := time.monotonic() - started_at) < spin_s:
                os.sched_yield()
            else:
                rest(waited_s)
                self._keep_alive()

    def _nap_until_rung(self, _: float) -> None:
        self._doorbell.nap()

    def _ring_and_nap(self, rank: int, waited_s: float) -> None:
        """A long message moves only while its receiver is awake."""
        self._doorbell.ring(rank)
        _nap(waited_s)

    def _expect(self, rank: int, tag: int) -> MPI.Request:
        return self._world.Irecv(self._inbox, rank, tag)

    def _receive(self, request: MPI.Request, rank: int, spin_s: float, meanwhile: Chore | None = None) -> bytes:
        if meanwhile is not None:
            while not request.Get_status() and meanwhile():
                self._keep_alive()
        if not self._doorbell.is_nearby(rank):
            self._wait(request, spin_s, _nap)
        elif self.one_at_a_time:
            self._wait(request, spin_s, self._nap_until_rung)
        else:
            while not request.Test(self._status):
                self._doorbell.nap()
                self._keep_alive()
        return self._inbox[: self._status.Get_count()]

    def _send(self, ranks: Sequence[int], tag: int, data: bytes) -> None:
        """All are begun before any is waited for, so that the receivers' delays do not add up."""
        unfinished = []
        for rank in ranks:
            if not (request := self._world.Isend(data, rank, tag)).Test():
                unfinished.append((rank, request))
            self._doorbell.ring(rank)
        for rank, request in unfinished:
            self._wait(request, 0, partial(self._ring_and_nap, rank))
            self._doorbell.ring(rank)

    def gather(
        self, ranks: Sequence[int], note: bytes, spin: bool = False, meanwhile: Chore | None = None
    ) -> list[bytes]:
        """Every member's note, once all have given one. Two swap directly; more go through the first."""
        self._keep_alive()
        spin_s = _GATE_SPIN_S if spin else _SPIN_S
        if len(ranks) > 2 and self._rank == ranks[0]:
            others = ranks[1:]
            notes = [note, *(self._receive(self._expect(rank, _NOTE), rank, spin_s, meanwhile) for rank in others)]
            self._send(others, _NOTE, msgspec.msgpack.encode(notes))
            return notes
        other = ranks[self._rank == ranks[0]]
        request = self._expect(other, _NOTE)
        self._send((other,), _NOTE, note)
        answer = self._receive(request, other, spin_s, meanwhile)
        return _decode_notes(answer) if len(ranks) > 2 else [note, answer]

    def tell(self, rank: int, note: bytes) -> None:
        self._keep_alive()
        self._send((rank,), _NOTE, note)

    def hear(self, rank: int) -> bytes:
        self._keep_alive()
        return self._receive(self._expect(rank, _NOTE), rank, _SPIN_S)

    def await_turn(self, rank: int) -> None:
        self._receive(self._expect(rank, _TURN), rank, spin_s=0)

    def hand_turn(self, ranks: Sequence[int]) -> None:
        self._send(ranks, _TURN, b"")

    def barrier(self) -> None:
        self.one_at_a_time = False
        self.gather(range(self._world.Get_size()), b"")

    def finalize(self) -> None:
        MPI.Finalize()
