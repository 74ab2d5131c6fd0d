"""The time that the ranks add to samples and steps between sshd hosts with one stand-in GPU each. Needs root.

Added time is time in which no stand-in GPU is working. So work that two GPUs do at once is subtracted only once.
"""

import contextlib
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.released import RELEASE
from mndiag_workloads.testcases import READ_CE, WRITE_CE
from tests import standins
from tests.rig import Rig, why_no_rig

SAMPLE_MS = 14
DELAY_S = 0.0002
TARGET = 0.05
_REPEATS = 3
_HOSTS = 8
_TIME_A_CONNECTION = """
import socket, statistics, sys, time
def once():
    with socket.socket() as connection:
        began_at = time.monotonic()
        connection.connect_ex((sys.argv[1], 9))
        return time.monotonic() - began_at
print(statistics.median(time.sleep(0.005) or once() for _ in range(101)))
"""


def _round_trip_s(rig: Rig) -> float:
    """How long the second host takes to refuse a connection from the first."""
    command = [*rig.hosts[0].prefix(), sys.executable, "-c", _TIME_A_CONNECTION, rig.hosts[1].address]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


def _idle_s(rig: Rig, checkout: Path, hosts: int, parameters: str, *words: str) -> float:
    """The time without any GPU work in a run, from when the last GPU was opened until the last copy was verified."""
    rig.configure({"sample_ms": SAMPLE_MS, "log_work": 1}, gpus=1)
    search_path = f"{checkout}:{checkout / 'workloads'}"
    for host in rig.hosts:
        host.at_login(f"export PYTHONPATH={search_path}")
    words = ("--hostList", f"node[01-{hosts:02}]", "-j", "-p", f"bandwidth.bufferSize=1;{parameters}", *words)
    run = rig.start(rig.folder, *words, environment={"PYTHONPATH": search_path}).finish()
    assert (run.status, run.result["launches"]) == (0, 1), run.stdout
    ranks = [times for host in rig.hosts for times in host.gpus.work_times()]
    assert len(ranks) == hosts
    idle_s, busy_until = 0.0, max(times[0][0] for times in ranks)
    for began_at, ended_at in sorted(each for times in ranks for each in times):
        idle_s += max(began_at - busy_until, 0)
        busy_until = max(busy_until, ended_at)
    return idle_s


def _per_sample(rig: Rig, checkout: Path, testcase: str) -> float:
    """Of two copies, one each way, with 203 samples against 3."""
    few_s, many_s = (
        _idle_s(rig, checkout, 2, f"bandwidth.testcase={testcase};bandwidth.testSamples={count}") for count in (3, 203)
    )
    return (many_s - few_s) / (2 * 200)


def _per_step_of_all_pairs(rig: Rig, checkout: Path) -> float:
    """Each step has a new pair, with a new connection and new mappings."""
    parameters = f"bandwidth.testcase={WRITE_CE.name};bandwidth.testSamples=3;bandwidth.gpuPairs=all"
    return _idle_s(rig, checkout, _HOSTS, parameters) / (_HOSTS * (_HOSTS - 1) / 2)


def _per_step_of_a_matrix(rig: Rig, checkout: Path) -> float:
    """The default run: a write and a read each way for each pair. Of three GPUs, only one pair works at a time."""
    return _idle_s(rig, checkout, 3, "bandwidth.testSamples=3") / 12


# The name of each figure, how to measure it, and the samples that it spans.
_FIGURES: list[tuple[str, Callable[[Rig, Path], float], int]] = [
    ("a sample of a write", lambda rig, checkout: _per_sample(rig, checkout, WRITE_CE.name), 1),
    ("a sample of a read", lambda rig, checkout: _per_sample(rig, checkout, READ_CE.name), 1),
    ("a step of a full matrix", _per_step_of_a_matrix, 3),
    ("a step with a new pair", _per_step_of_all_pairs, 3),
]


def _compare(rig: Rig, released: Path) -> bool:
    met = True
    for name, measure, samples in _FIGURES:
        now_ms = 1e3 * statistics.median(measure(rig, Path(__file__).parent.parent) for _ in range(_REPEATS))
        then_ms, wire_ms = 1e3 * measure(rig, released), samples * SAMPLE_MS
        print(
            f"    {name}: {now_ms:.2f} ms, {now_ms / wire_ms:.1%} of {wire_ms} ms (target: under {TARGET:.0%}); "
            f"{RELEASE} {then_ms:.2f} ms, {then_ms / wire_ms:.1%}",
            flush=True,
        )
        met &= now_ms / wire_ms < TARGET
    return met


def between_hosts(released: Path) -> bool:
    """Print the added times beside the release's, with and without network delay. Returns whether all are on target."""
    if reason := why_no_rig():
        print(f"  time added between hosts: not measured: {reason}")
        return True
    met = True
    with tempfile.TemporaryDirectory() as folder:
        libraries = standins.build(Path(folder, "libraries"))
        with contextlib.closing(Rig(Path(folder), libraries, _HOSTS)) as rig:
            for network in (contextlib.nullcontext(), rig.delayed(DELAY_S)):
                with network:
                    print(f"  time added between hosts, with a round trip of {_round_trip_s(rig) * 1e3:.2f} ms:")
                    met &= _compare(rig, released)
    return met
