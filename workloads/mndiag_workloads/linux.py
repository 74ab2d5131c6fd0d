"""The few Linux calls that the workloads need, most of which Python does not wrap."""

import contextlib
import ctypes
import os
import signal
import socket
import struct
import time
from collections.abc import Iterable, Iterator

_PR_SET_PDEATHSIG = 1
_PR_SET_TIMERSLACK = 29
_PR_SET_CHILD_SUBREAPER = 36
_SIGEV_SIGNAL = 0

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _prctl(option: int, value: int) -> None:
    _check(_libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    """Make every descendant stay one, even if it detaches or its parent dies."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


@contextlib.contextmanager
def lazy_timers(slack_s: float) -> Iterator[None]:
    """Let this thread's sleeps run over, which calms a library that polls with tiny ones."""
    _prctl(_PR_SET_TIMERSLACK, int(slack_s * 1e9))
    try:
        yield
    finally:
        _prctl(_PR_SET_TIMERSLACK, 0)


def keep_to_cores(cpus: Iterable[int]) -> None:
    """Only within the cores that this login was given; if it has none of them, nothing changes."""
    if near := os.sched_getaffinity(0).intersection(cpus):
        os.sched_setaffinity(0, near)


def resume_every(seconds: int) -> None:
    """Have the kernel send SIGCONT at intervals, so that this process cannot be left stopped."""
    rt = ctypes.CDLL("librt.so.1", use_errno=True)
    event = struct.pack("Pii48x", 0, signal.SIGCONT, _SIGEV_SIGNAL)
    timer = ctypes.c_void_p()
    _check(rt.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)))
    _check(rt.timer_settime(timer, 0, struct.pack("4l", seconds, 0, seconds, 0), None))


def peer_pid_and_uid(connection: socket.socket) -> tuple[int, int]:
    layout = struct.Struct("iII")
    pid, uid, _ = layout.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size))
    return pid, uid


def exit_now() -> None:
    """Run the libraries' own exit handlers, but skip the slow dismantling of the interpreter."""
    _libc.exit(0)
