"""The simulated GPU. A few real bytes move and are verified; times come from the model."""

import hashlib
import os
import signal
import threading
import time
from pathlib import Path

import msgspec

from mndiag_workloads.gpu.seam import GpuError, Role, Timing, mismatch
from mndiag_workloads.messages import Briefing, Simulation, Step, Work
from mndiag_workloads.simulation import model
from mndiag_workloads.simulation.marks import Marks
from mndiag_workloads.simulation.scenario import Scenario
from mndiag_workloads.testcases import TIMED_COPIES, Copy

_WORDS = 32
_WORD_BYTES = 8


def _pattern(seed: int) -> bytes:
    return hashlib.shake_128(seed.to_bytes(8)).digest(_WORDS * _WORD_BYTES)


class SimulatedGpu:
    def __init__(self, scenario: Scenario, gpu: str, gpus: list[str], work: Work, host: Marks, rack: Marks) -> None:
        self._scenario = scenario
        self._gpu = gpu
        self._gpus = gpus
        self._work = work
        self._host = host
        self._rack = rack
        self._buffers: dict[Role, bytes] = {"source": b"", "destination": b""}
        self._samples = 0
        self._poisoned = False
        self._exposed = any(fault.bystanders for fault in scenario.faults)

    def _enter(self, step: Step) -> None:
        if self._exposed and self._rack.has("struck", self._work.launch, self._gpu):
            self._poisoned = True
        if self._poisoned:
            raise GpuError(step, model.STICKY_ERROR, "simulated", sticky=True)
        if step != "idle":
            if self._scenario.find("crash", self._gpu):
                os.kill(os.getpid(), signal.SIGKILL)
            if self._scenario.find("noisy_link", self._gpu):
                self._host.add("traffic", self._gpu)

    def check(self) -> None:
        self._enter("idle")

    def fill(self, seed: int) -> None:
        self._enter("fill")
        self._buffers["source"] = _pattern(seed)

    def share(self, role: Role) -> bytes:
        self._enter("export")
        return self._buffers[role]

    def copy(self, copy: Copy, ticket: bytes) -> Timing:
        self._enter("copy")
        scenario, work = self._scenario, self._work
        effect = model.effect(scenario, copy, work.launch)
        if effect.kind == "no-import":
            raise GpuError("import", model.IMPORT_ERROR, "simulated")
        if effect.kind == "hang":
            threading.Event().wait()
        if effect.kind == "sticky":
            if effect.bystanders and self._rack.add("first-strike"):
                for gpu in model.bystanders(scenario, self._gpus, copy, effect.bystanders):
                    self._rack.add("struck", work.launch, gpu)
            self._poisoned = True
        elif scenario.seconds_per_transfer:
            time.sleep(scenario.seconds_per_transfer / work.samples)
        self._enter("copy")
        data = self._buffers["source"] if copy.executor == copy.source else ticket
        if effect.kind == "corrupt":
            data = data[:-1] + bytes([data[-1] ^ 1])
        self._samples += 1
        seconds = model.seconds_per_copy(scenario, copy, work.size_bytes, work.launch, self._samples)
        return Timing(seconds * TIMED_COPIES, data)

    def verify(self, seed: int, receipt: bytes) -> None:
        self._enter("verify")
        expected = _pattern(seed)
        if receipt != expected:
            offsets = range(0, len(expected), _WORD_BYTES)
            wrong = [at for at in offsets if receipt[at : at + _WORD_BYTES] != expected[at : at + _WORD_BYTES]]
            raise mismatch(len(wrong), _WORDS, wrong[0])

    def forget(self, peer: str | None = None) -> None:
        """Tickets carry the bytes themselves, so nothing is mapped."""

    def close(self) -> None:
        self._buffers.clear()


def open_simulated(briefing: Briefing, simulation: Simulation) -> SimulatedGpu:
    scenario = msgspec.json.decode(simulation.scenario, type=Scenario)
    gpus = [f"{host}/{index}" for host in simulation.hosts for index in range(scenario.gpus_per_host)]
    host, rack = Marks(Path(briefing.folder)), Marks(Path(briefing.rack_folder))
    return SimulatedGpu(scenario, briefing.assignment.gpu, gpus, briefing.work, host, rack)
