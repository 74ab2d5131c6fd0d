"""Taking a rank through its turns."""

import contextlib
from collections.abc import Callable, Sequence

from mndiag_workloads.activity import AWAY, ON_GPU
from mndiag_workloads.gpu.seam import Gpu, GpuError
from mndiag_workloads.messages import (
    RELEASE_ALLOWANCE_S,
    START_UP_ALLOWANCE_S,
    Failure,
    Finished,
    Incident,
    Ready,
    Soak,
    Turn,
)
from mndiag_workloads.rank.peers import Peers
from mndiag_workloads.rank.retries import Retries
from mndiag_workloads.rank.step import StepRun
from mndiag_workloads.rank.uplink import Uplink
from mndiag_workloads.wire import Message

# Creating a context and compiling can be slow on a cold host. The head's own limit comes later.
_OPENING_S = START_UP_ALLOWANCE_S * 0.75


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
        self._retries = Retries(self._work.patience_s, uplink.keep_alive)

    def run(self, open_gpu: Callable[[], Gpu]) -> None:
        self._uplink.announce("open", _OPENING_S)
        try:
            self._gpu = open_gpu()
        except GpuError as error:
            self._report(error)
        self._uplink.send(Ready(self._me))
        self._uplink.announce("idle", self._work.patience_s)
        for stretch in (self._assignment.parallel, self._assignment.serial):
            self._peers.one_at_a_time = stretch is self._assignment.serial
            for turn in stretch:
                if turn.after is not None:
                    self._peers.await_turn(turn.after)
                self._peers.gather(turn.ranks, b"")
                self._take(turn, StepRun.outcomes)
                self._peers.hand_turn(turn.then)
            self._peers.barrier()
        if self._work.soak is not None:
            self._soak(self._work.soak)
        self._outside_copy(lambda gpu: gpu.check())
        self._uplink.announce("release", self._work.patience_s + RELEASE_ALLOWANCE_S)
        self._outside_copy(lambda gpu: gpu.forget())
        # No owner frees memory that a peer still has mapped.
        self._peers.barrier()
        self._outside_copy(lambda gpu: gpu.close())
        self._uplink.send(Finished(self._me))

    def _report(self, error: GpuError) -> None:
        self._gpu = None
        self._uplink.send(Incident(Failure(self._me, error.step, error.error, error.detail, error.sticky)))

    def _outside_copy(self, action: Callable[[Gpu], None]) -> None:
        if self._gpu is not None:
            self._uplink.activity[0] = ON_GPU
            try:
                action(self._gpu)
            except GpuError as error:
                self._report(error)
            finally:
                self._uplink.activity[0] = AWAY

    def _soak(self, soak: Soak) -> None:
        """It ends for all as soon as one has had enough. After a failure, the head decides what is next."""
        from mndiag_workloads.rank.soaking import Soaking

        soaking, failed = Soaking(soak, self._work.ranks, self._me), False

        def news(step: StepRun) -> list[Message]:
            failures = [outcome for outcome in step.outcomes() if outcome.failure]
            return [*soaking.add(turn, step.outcomes(sent_too=True)), *failures]

        for turn in soaking.turns():
            enough = failed or self._gpu is None or soaking.is_over
            if any(self._peers.gather(turn.ranks, b"enough" * enough)):
                break
            soaking.begin()
            failed = bool(self._take(turn, news).failed)
        self._uplink.announce("idle", self._work.patience_s, first=soaking.flush())

    def _take(self, turn: Turn, news: Callable[[StepRun], Sequence[Message]]) -> StepRun:
        # All members are here now. An error that struck while this rank waited is not this step's.
        self._outside_copy(lambda gpu: gpu.check())
        step = StepRun(turn, None if self._set_aside else self._gpu, self._uplink, self._peers, self._retries)
        step.run()
        self._uplink.announce("idle", self._work.patience_s, first=news(step))
        if step.poisoned:
            self._gpu = None
        if turn.copies[0].engine == "multicast":
            self._uplink.announce("release", self._work.patience_s + RELEASE_ALLOWANCE_S)
            self._outside_copy(lambda gpu: gpu.leave_groups())
            self._uplink.announce("idle", self._work.patience_s)
        for copy, failure in step.failed.items():
            # Either end may be the bad one, and it must not go on to poison the rack rank by rank.
            self._set_aside |= failure.sticky and not turn.probing
            if self._gpu is not None:
                with contextlib.suppress(GpuError):
                    self._gpu.forget(copy.peer if self._me == copy.executor else copy.executor)
        return step
