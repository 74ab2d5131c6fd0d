"""One rank's part in one trial: join the group, measure each collective, and prove the path."""

import secrets
import time
from typing import NamedTuple, cast

import msgspec

from mndiag_workloads.gpu.seam import GpuError
from mndiag_workloads.messages import WAIVED
from mndiag_workloads.runners import Exchange, MemberLeft, TrialError
from mndiag_workloads.runners.nccl import proof
from mndiag_workloads.runners.nccl.communicator import Communicator, Overdue
from mndiag_workloads.runners.nccl.counters import Counters, Sent
from mndiag_workloads.runners.nccl.device import Device
from mndiag_workloads.runners.nccl.errors import BOOTSTRAP_CURE, NVLS_CURE, NcclFailed, SharedError, explain
from mndiag_workloads.runners.nccl.layout import Layout, buffer_bytes
from mndiag_workloads.runners.nccl.library import Library, not_set_up
from mndiag_workloads.runners.nccl.log import LogFile
from mndiag_workloads.runners.nccl.terms import (
    LIBRARY,
    TIMEOUT,
    TRANSPORT,
    VERSION,
    Collective,
    Settings,
    Transport,
    metric_name,
)
from mndiag_workloads.trials import Trial

# The parts of the watchdog's patience that go to waiting for NCCL, and then to aborting it.
_WAITING_SHARE, _ABORTING_SHARE = 0.7, 0.2
_FAILED = b"failed"
_SEED_BYTES = 7
_STARTING = "starting"
_COUNTER_READINGS, _COUNTER_DELAY_S = 5, 0.25


class Member(NamedTuple):
    """What a rank keeps from one trial to the next."""

    gpu: str
    port: str | None
    patience_s: float
    library: Library
    device: Device
    counters: Counters
    log: LogFile


def _host(gpu: str) -> str:
    return gpu.rpartition("/")[0]


class TrialRun:
    def __init__(self, member: Member, trial: Trial, exchange: Exchange) -> None:
        # Whether NCCL has let go of the GPU.
        self.has_ended = True
        self._member = member
        self._members = trial.members
        self._rank = trial.members.index(member.gpu)
        self._settings = msgspec.convert(trial.settings, Settings)
        self._exchange = exchange
        self._patience_s = member.patience_s + trial.expected_s
        self._communicator = Communicator(member.library, member.device)
        self._buffer_bytes = buffer_bytes(max(self._settings.sizes_bytes), self._settings.iterations)
        self._readings: dict[str, float | str] = {LIBRARY: member.library.file, VERSION: member.library.version_text}
        self._doing = _STARTING
        self._seed = 0
        self._least_sent_bytes = 0

    def run(self) -> dict[str, float | str]:
        """Return the readings, or raise TrialError. A member that only suffers from another's failure leaves."""
        self._member.log.begin_trial()
        try:
            self._run_and_end()
        except GpuError as error:
            if proof.fell_back_to_sockets(self._settings.path, self._member.log.read()):
                self._readings[TRANSPORT] = "socket"
            if isinstance(error, SharedError):
                # A member that knows the cause has left by now. Then this raises MemberLeft.
                self._exchange(_FAILED)
            raise TrialError(error, self._readings) from error
        return self._readings

    def _run_and_end(self) -> None:
        try:
            self._join()
            before = self._member.counters.read()
            for collective in self._settings.collectives:
                for size_bytes in self._settings.sizes_bytes:
                    self._measure(collective, size_bytes)
            self._readings[TRANSPORT] = self._prove(before)
        except (NcclFailed, Overdue) as error:
            # This raises if the GPU itself has failed, which NCCL reports only vaguely.
            self._member.device.is_idle()
            raise self._explain(error) from error
        finally:
            self.has_ended = self._communicator.abort(self._patience_s * _ABORTING_SHARE)

    def _explain(self, error: NcclFailed | Overdue) -> GpuError:
        is_starting = self._doing == _STARTING
        if isinstance(error, NcclFailed):
            return explain(error, self._member.log.read().warnings, self._doing, is_starting=is_starting)
        detail = f"NCCL was still {self._doing} after {self._patience_s * _WAITING_SHARE:.0f} s"
        return SharedError("trial", TIMEOUT, f"{detail}. {BOOTSTRAP_CURE}" if is_starting else detail, sticky=True)

    def _meet(self, note: bytes = b"") -> list[bytes]:
        """Wait for all members, and renew the deadline. No member calls NCCL again once another has failed."""
        notes = self._exchange(note)
        if _FAILED in notes:
            raise MemberLeft
        self._communicator.deadline_at = time.monotonic() + self._patience_s * _WAITING_SHARE
        return notes

    def _join(self) -> None:
        wants_switches = self._settings.path == "nvls"
        if wants_switches and not self._member.device.has_multicast:
            raise GpuError("open", WAIVED, "the GPU or its fabric does not support reduction in the switches")
        self._member.device.allocate(self._buffer_bytes)
        offer = secrets.token_bytes(_SEED_BYTES) + self._communicator.new_id() if self._rank == 0 else b""
        offer = self._meet(offer)[0]
        self._seed = int.from_bytes(offer[:_SEED_BYTES], "big")
        self._communicator.join(offer[_SEED_BYTES:], self._rank, len(self._members))
        if wants_switches and self._member.log.read().nvls_channels == 0:
            if len(self._members) <= 2:
                raise GpuError("open", WAIVED, "this NCCL does not reduce in the switches for only two GPUs")
            raise not_set_up("The GPU supports NVLS, but NCCL set up no NVLS channel", NVLS_CURE)

    def _run_checked(self, layout: Layout, *, timed: bool) -> float:
        """Each run has input of its own, so the output of an earlier one cannot pass for its output."""
        self._seed += 1
        self._member.device.fill(layout, self._seed)
        self._meet()
        seconds = self._communicator.run(layout, timed=timed)
        self._member.device.verify(layout, self._seed)
        self._least_sent_bytes += layout.least_sent_bytes
        return seconds

    def _measure(self, collective: Collective, size_bytes: int) -> None:
        self._doing = f"running {collective} of {size_bytes:,} bytes"
        warm_up = Layout(collective, size_bytes, self._rank, len(self._members), 1, self._buffer_bytes)
        if not warm_up.share_bytes:
            raise not_set_up(f"{size_bytes:,} bytes are too few for {warm_up.ranks} ranks", "Raise -p nccl.sizes")
        # The ranks connect during the first call.
        self._run_checked(warm_up, timed=False)
        timed = warm_up._replace(calls=self._settings.iterations)
        self._readings[metric_name(collective, size_bytes)] = self._run_checked(timed, timed=True)

    def _evidence(self, before: Sent) -> proof.Evidence:
        counters = self._member.counters
        # Half is enough to tell use from no use.
        nvlink, rdma = (
            None if each is None else each >= self._least_sent_bytes / 2 for each in counters.read().since(before)
        )
        return proof.Evidence(self._member.log.read(), nvlink, rdma, counters.are_all_links_down(), self._member.port)

    def _prove(self, before: Sent) -> Transport:
        path = self._settings.path
        # The barrier is an all-reduce too, but proves nothing about the measured collectives.
        in_switches = "all_reduce" in self._settings.collectives and proof.used_switches(self._member.log.read())
        in_switches = bool(self._meet(b"nvls" if in_switches else b"")[0])
        for _ in range(_COUNTER_READINGS):
            evidence = self._evidence(before)
            own = proof.own_transport(path, evidence, in_switches)
            carried = evidence.rdma_carried if path in proof.NETWORK_PATHS else evidence.nvlink_carried
            if own != "unknown" or carried is not False:
                break
            # A counter can lag behind the traffic.
            time.sleep(_COUNTER_DELAY_S)
        notes = self._meet((own or "").encode())
        if own is not None or path != "network":
            return own or "unknown"
        # This rank's data left the host through its neighbours.
        host = _host(self._member.gpu)
        neighbours = [note for gpu, note in zip(self._members, notes, strict=True) if note and _host(gpu) == host]
        return proof.worst(cast(Transport, note.decode()) for note in neighbours)
