"""One rank's part in one step.

All members go through the same stages, and after each they swap notes. So a failure ends its copy at
both ends, nobody is left waiting, and the step's other copies go on.
"""

import contextlib
import hashlib
import statistics
from collections.abc import Callable, Iterator, Sequence

import msgspec

from mndiag_workloads.gpu.seam import Gpu, GpuError, Timing
from mndiag_workloads.messages import Failure, Outcome, Turn
from mndiag_workloads.rank.peers import Peers
from mndiag_workloads.rank.uplink import Uplink
from mndiag_workloads.testcases import LATENCY_LOADS, Copy, gb_per_s


class _Note(msgspec.Struct, omit_defaults=True):
    gpu: str
    # The sender's GPU takes no further part; its other copies are left for a later launch.
    out: bool = False
    failures: dict[int, Failure] = {}
    tickets: dict[int, bytes] = {}
    group_ticket: bytes = b""
    timing: Timing | None = None
    # The sender still has copies.
    busy: bool = False


_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(_Note).decode


class StepRun:
    def __init__(self, turn: Turn, gpu: Gpu | None, uplink: Uplink, peers: Peers) -> None:
        """Without a GPU, the rank only tells the others so."""
        self.poisoned = False
        self.failed: dict[Copy, Failure] = {}
        self._turn = turn
        self._uplink = uplink
        self._peers = peers
        self._work = uplink.briefing.work
        self._me = uplink.briefing.assignment.gpu
        self._gpu = gpu
        self._alive = list(turn.copies)
        self._note = _Note(self._me, out=gpu is None)
        self._notes: dict[str, _Note] = {}
        self._seconds: dict[Copy, list[float]] = {copy: [] for copy in turn.copies}
        self._announced: int | None = None

    def _swap(self, spin: bool = False) -> bool:
        """End a stage. False once no member has anything left to do."""
        self._note.busy = bool(self._alive)
        self._uplink.advance()
        notes = list(map(_decode, self._peers.gather(self._turn.ranks, _encode(self._note), spin)))
        self._notes = {note.gpu: note for note in notes}
        self._note = _Note(self._me, out=self._note.out)
        if any(note.out or note.failures for note in notes):
            for copy in self._alive:
                ends = [self._notes[gpu].failures.get(copy.id) for gpu in copy.ends]
                if failures := list(filter(None, ends)):
                    self.failed[copy] = max(failures, key=lambda failure: failure.sticky)
            out = {note.gpu for note in notes if note.out}
            self._alive = [copy for copy in self._alive if copy not in self.failed and out.isdisjoint(copy.ends)]
        return any(note.busy for note in notes)

    @contextlib.contextmanager
    def _for(self, copies: Sequence[Copy]) -> Iterator[None]:
        """A hang or an error inside belongs to these copies."""
        if self._announced != copies[0].id:
            self._announced = copies[0].id
            self._uplink.announce("copy", self._work.patience_for(self._turn.load), copies[0].id)
        self._uplink.keep_alive()
        try:
            yield
        except GpuError as error:
            failure = Failure(self._me, error.step, error.error, error.detail, error.sticky)
            self._note.failures.update((copy.id, failure) for copy in copies)
            self.poisoned = self._note.out = error.sticky

    def _usable(self, copies: list[Copy]) -> Iterator[Copy]:
        return (copy for copy in copies if not self.poisoned and copy.id not in self._note.failures)

    def _executed(self) -> list[Copy]:
        return [copy for copy in self._alive if copy.executor == self._me]

    def _seed(self, copy: Copy, sample: int) -> int:
        name = f"{self._work.nonce} {self._work.launch} {self._turn.id} {copy.source} {copy.source_buffer} {sample}"
        return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest())

    def _in_each_group(self, action: Callable[[str | None], None]) -> None:
        if executed := self._executed():
            with self._for(executed):
                action(None)
        for copy in self._usable([copy for copy in self._alive if copy.destination == self._me]):
            with self._for([copy]):
                action(copy.source)

    def _form_groups(self, gpu: Gpu | None) -> None:
        """Binding waits for every member, so it begins only when all have said that they joined."""

        def agreed() -> bool:
            self._swap()
            return not any(note.failures for note in self._notes.values())

        if gpu is not None and (executed := self._executed()):
            with self._for(executed):
                self._note.group_ticket = gpu.create_group(len(executed) + 1)
        if agreed():
            tickets = {name: note.group_ticket for name, note in self._notes.items()}
            if gpu is not None:
                self._in_each_group(lambda source: gpu.join_group(source, tickets[source or self._me]))
            if agreed():
                if gpu is not None:
                    self._in_each_group(gpu.bind_group)
                if agreed():
                    return
        # A group that lacks a member is useless. The copies that did not fail are left for a later launch.
        self._alive = []

    def _prepare(self, gpu: Gpu, sample: int) -> None:
        sources: dict[int, list[Copy]] = {}
        for copy in self._alive:
            if copy.source == self._me:
                sources.setdefault(copy.source_buffer, []).append(copy)
        for buffer, copies in sources.items():
            if not self.poisoned:
                with self._for(copies):
                    gpu.fill(buffer, self._seed(copies[0], sample))
        for copy in self._usable(
            [copy for copy in self._alive if copy.peer == self._me and copy.engine != "multicast"]
        ):
            with self._for([copy]):
                served = copy.source_buffer if copy.source == self._me else copy.destination_buffer
                self._note.tickets[copy.id] = gpu.share(served)

    def _execute(self, gpu: Gpu | None, sample: int) -> None:
        executed, armed = self._executed(), False
        if gpu is not None and executed:
            with self._for(executed):
                ticket = self._notes[executed[0].peer].tickets.get(executed[0].id, b"")
                gpu.arm(executed, ticket, self._seed(executed[0], sample))
                armed = True
        if self._turn.concurrent:
            # The first swap may end in naps; the second, in which everyone spins, lines the gates up.
            self._swap()
            self._swap(spin=True)
        if gpu is not None and armed:
            with self._for(executed):
                self._note.timing = gpu.release()

    def _verify(self, gpu: Gpu, sample: int) -> None:
        for copy in self._usable([copy for copy in self._alive if copy.destination == self._me]):
            timing = self._notes[copy.executor].timing
            assert timing is not None
            with self._for([copy]):
                gpu.verify(copy, self._seed(copy, sample), timing.receipt)
                self._seconds[copy].append(timing.seconds)

    def _outcome(self, copy: Copy) -> Outcome:
        if copy in self.failed:
            return Outcome(copy.id, failure=self.failed[copy])
        if copy.engine == "latency":
            return Outcome(copy.id, latency_ns=statistics.median(self._seconds[copy]) / LATENCY_LOADS * 1e9)
        return Outcome(
            copy.id, statistics.median(gb_per_s(self._work.size_bytes, each) for each in self._seconds[copy])
        )

    def run(self) -> None:
        """The destination's owner reports each copy that failed, or that passed every sample."""
        gpu = self._gpu
        self._swap()
        if self._turn.copies[0].engine == "multicast":
            self._form_groups(gpu)
        for sample in range(self._work.samples):
            if gpu is not None:
                self._prepare(gpu, sample)
            if not self._swap():
                break
            self._execute(gpu, sample)
            self._swap()
            if gpu is not None:
                self._verify(gpu, sample)
        else:
            self._swap()
        if self._announced is not None:
            self._uplink.announce("idle", self._work.patience_s)
        for copy in (*self.failed, *self._alive):
            if copy.destination == self._me:
                self._uplink.send(self._outcome(copy))
