"""Running a rank's turns. Both ends of a copy go through the same stages, and after each they swap
notes, so that a failure at either end stops both and leaves neither waiting."""

import contextlib
import hashlib
import statistics
from collections.abc import Callable
from functools import partial

import msgspec

from mndiag_workloads.gpu.seam import Gpu, GpuError, Timing
from mndiag_workloads.messages import (
    RELEASE_ALLOWANCE_S,
    START_UP_ALLOWANCE_S,
    Failure,
    Finished,
    Incident,
    Outcome,
    Ready,
    Turn,
)
from mndiag_workloads.rank.peers import Peers
from mndiag_workloads.rank.uplink import Uplink
from mndiag_workloads.testcases import Copy, gb_per_s
from mndiag_workloads.wire import Record

# Creating a context and compiling can be slow on a cold host. The head's own limit comes later.
_OPENING_S = START_UP_ALLOWANCE_S * 0.75


class _Note(Record, frozen=True):
    declined: bool = False
    failure: Failure | None = None
    ticket: bytes = b""
    timing: Timing | None = None


_NOTHING = _Note()
_decode_note = msgspec.msgpack.Decoder(_Note).decode


class _CopyFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Executor:
    def __init__(self, uplink: Uplink, peers: Peers) -> None:
        self._uplink = uplink
        self._peers = peers
        self._work = uplink.briefing.work
        self._assignment = uplink.briefing.assignment
        self._me = self._assignment.gpu
        # None unless the GPU is usable. A rank without one still passes the turn on.
        self._gpu: Gpu | None = None
        self._set_aside = False

    def run(self, open_gpu: Callable[[], Gpu]) -> None:
        self._uplink.announce("open", _OPENING_S)
        try:
            self._gpu = open_gpu()
        except GpuError as error:
            self._uplink.send(Incident(self._failure(error)))
        self._uplink.send(Ready(self._me))
        self._uplink.announce("idle", self._work.patience_s)
        for stretch in (self._assignment.parallel, self._assignment.serial):
            for turn in stretch:
                if turn.after is not None:
                    self._peers.await_turn(turn.after)
                self._take(turn)
                self._peers.hand_turn(turn.then)
            self._peers.barrier()
        self._outside_copy(lambda gpu: gpu.check())
        self._uplink.announce("release", self._work.patience_s + RELEASE_ALLOWANCE_S)
        self._outside_copy(lambda gpu: gpu.forget())
        # No owner frees memory that a peer still has mapped.
        self._peers.barrier()
        self._outside_copy(lambda gpu: gpu.close())
        self._uplink.send(Finished(self._me))

    def _failure(self, error: GpuError) -> Failure:
        if error.sticky:
            self._gpu = None
        return Failure(self._me, error.step, error.error, error.detail, error.sticky)

    def _outside_copy(self, action: Callable[[Gpu], None]) -> None:
        if self._gpu is not None:
            try:
                action(self._gpu)
            except GpuError as error:
                self._uplink.send(Incident(self._failure(error)))
                self._gpu = None

    def _swap(self, turn: Turn, note: _Note) -> _Note:
        self._uplink.advance()
        return _decode_note(self._peers.exchange(turn.peer_rank, msgspec.msgpack.encode(note)))

    def _take(self, turn: Turn) -> None:
        self._swap(turn, _NOTHING)
        # Both ends are here now. An error that struck while this rank waited is not this pair's.
        self._outside_copy(lambda gpu: gpu.check())
        gpu = None if self._set_aside else self._gpu
        if self._swap(turn, _Note(declined=gpu is None)).declined or gpu is None:
            return
        copy = turn.copy
        self._uplink.announce("copy", self._work.patience_s, copy.id)
        try:
            seconds = [self._sample(gpu, turn, sample) for sample in range(self._work.samples)]
            rate = statistics.median(gb_per_s(self._work.size_bytes, each) for each in seconds)
            outcome = Outcome(copy.id, rate)
        except _CopyFailed as failed:
            outcome = Outcome(copy.id, failure=failed.failure)
        if self._me == copy.destination:
            self._uplink.send(outcome)
        self._uplink.announce("idle", self._work.patience_s)
        if outcome.failure is not None:
            # Either end may be the bad one, and it must not go on to poison the rack rank by rank.
            self._set_aside = outcome.failure.sticky and not turn.probing
            with contextlib.suppress(GpuError):
                gpu.forget(copy.peer if self._me == copy.executor else copy.executor)

    def _seed(self, copy: Copy, sample: int) -> int:
        name = f"{self._work.nonce} {self._work.launch} {copy.id} {copy.source} {sample}"
        return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest())

    def _stage(self, turn: Turn, action: Callable[[], _Note]) -> tuple[_Note, _Note]:
        """Do this end's part, and return the notes of the executor and of its peer."""
        try:
            mine = action()
        except GpuError as error:
            mine = _Note(failure=self._failure(error))
        theirs = self._swap(turn, mine)
        notes = (mine, theirs) if self._me == turn.copy.executor else (theirs, mine)
        if failures := [note.failure for note in notes if note.failure is not None]:
            raise _CopyFailed(max(failures, key=lambda failure: failure.sticky))
        return notes

    def _sample(self, gpu: Gpu, turn: Turn, sample: int) -> float:
        copy, seed = turn.copy, self._seed(turn.copy, sample)
        _, served = self._stage(turn, partial(self._prepare, gpu, copy, seed))
        executed, _ = self._stage(turn, partial(self._execute, gpu, copy, served.ticket))
        assert executed.timing is not None
        self._stage(turn, partial(self._verify, gpu, copy, seed, executed.timing.receipt))
        return executed.timing.seconds

    def _prepare(self, gpu: Gpu, copy: Copy, seed: int) -> _Note:
        if self._me == copy.source:
            gpu.fill(seed)
        if self._me == copy.executor:
            return _NOTHING
        return _Note(ticket=gpu.share("source" if self._me == copy.source else "destination"))

    def _execute(self, gpu: Gpu, copy: Copy, ticket: bytes) -> _Note:
        return _Note(timing=gpu.copy(copy, ticket)) if self._me == copy.executor else _NOTHING

    def _verify(self, gpu: Gpu, copy: Copy, seed: int, receipt: bytes) -> _Note:
        if self._me == copy.destination:
            gpu.verify(seed, receipt)
        return _NOTHING
