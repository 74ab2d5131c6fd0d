"""What orchestration costs: whole racks, one step, and the command's own start."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from msgspec.structs import replace

from benchmarks.command import run_scenario
from benchmarks.tabletop import make_request
from mndiag import __version__
from mndiag.execution.progress import Progress
from mndiag.execution.run import Access, Run
from mndiag.execution.signals import Signals
from mndiag.hosts.choice import make_transport
from mndiag.journal.entries import FORMAT, Opened
from mndiag.journal.folder import RunFolder
from mndiag.journal.history import History
from mndiag_workloads.testcases import WRITE_CE
from tests import standins

RACK = 'hosts = "node[01-18]"\n'
STEP_S = 0.042


def _against_isolated() -> bool:
    whole, sequential_s = run_scenario(RACK, "--gpuPairs", "all")
    # Less the fixed cost of a run, so that only the launches are multiplied out.
    isolated = ("--schedule", "isolated", "-p", "bandwidth.testcasePrefixes=multinode_device_to_device_memcpy_read_sm")
    (_, one_s), (many, many_s) = (
        run_scenario(RACK, *isolated, "-p", f"bandwidth.targetNumPairs={count}") for count in (1, 41)
    )
    isolated_s = one_s + (many_s - one_s) / 40 * 2555
    ratio = isolated_s / sequential_s
    print(f"  all pairs: sequential {sequential_s:.1f} s, isolated {isolated_s:.0f} s: {ratio:.1f} times (target: 40)")
    return ratio >= 40 and (whole["pairs"]["passed"], many["pairs"]["passed"], many["launches"]) == (2556, 41, 41)


def _rounds() -> bool:
    items = f"bandwidth.targetNumPairs=-1;bandwidth.testcase={WRITE_CE.name}"
    result, seconds = run_scenario(f"{RACK}seconds_per_transfer = {STEP_S}\n", "-p", items)
    ratio = 5112 * STEP_S / seconds
    print(f"  full matrix: rounds {seconds:.1f} s, one at a time {5112 * STEP_S:.0f} s: {ratio:.1f} times (target: 10)")
    return ratio >= 10 and result["pairs"]["passed"] == 5112


class _Stopwatch(Progress):
    def __init__(self) -> None:
        super().__init__(simulated=False)
        self.times: list[float] = []

    def count(self, failed: bool) -> None:
        self.times += [] if failed else [time.monotonic()]


def _added_to_a_step(steps: int = 1000) -> bool:
    """The command cannot repeat a testcase, so this drives a Run itself."""
    request, watch = make_request(1, "bufferSize=1"), _Stopwatch()
    parameters = replace(request.parameters, testcases=(WRITE_CE.name,) * (steps // 2))
    history = History(Opened(FORMAT, __version__, "", replace(request, parameters=parameters, simulate=None)))
    with tempfile.TemporaryDirectory() as folder:
        host = standins.StandInHost("node01", Path(folder, "gpus"), standins.build(Path(folder, "libraries")))
        host.configure(gpus=2)
        with mock.patch.dict(os.environ, host.environment):
            Run(
                history, RunFolder(Path(folder)), Access(make_transport("local"), "node01"), Signals(), watch
            ).carry_out()
        playing_s = sum(map(float, (host.folder / "busy_s").read_text().split())) / steps
    step_s = (watch.times[-1] - watch.times[0]) / (steps - 1)
    share = (step_s - playing_s) / STEP_S
    print(
        f"  a step: {step_s * 1e3:.2f} ms, less {playing_s * 1e3:.2f} ms of playing the GPU: "
        f"{share:.1%} of 42 ms (target: 10%)"
    )
    return share < 0.1 and len(watch.times) == steps


def _start(*words: str) -> bool:
    def once() -> float:
        started_at = time.monotonic()
        subprocess.run([Path(sys.executable).with_name("mndiag"), *words], capture_output=True, check=False)
        return time.monotonic() - started_at

    seconds = statistics.median(once() for _ in range(11))
    print(f"  mndiag {' '.join(words)}: {seconds:.2f} s (target: 0.3)")
    return seconds < 0.3


def main() -> bool:
    refused = ("--hostList", "node[01-18]", "-p", "bandwidth.bufferSize=big")
    return all([_start("--help"), _start(*refused), _added_to_a_step(), _rounds(), _against_isolated()])
