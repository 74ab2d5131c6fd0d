"""A rank's line to its agent."""

import os
import socket
import threading
import time
from collections.abc import Sequence

import msgspec

from mndiag_workloads import activity
from mndiag_workloads.messages import Briefing, Hello, Pulse, Step
from mndiag_workloads.wire import Message, encode

_PULSE_INTERVAL_S = 0.5


class Uplink:
    def __init__(self, path: str, rank: int) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(path)
        self.send(Hello(rank))
        with self._socket.makefile("rb") as lines:
            self.briefing = msgspec.json.decode(lines.readline(), type=Briefing)
        self.activity = activity.publish(self.briefing.folder, rank)
        self._pulse = Pulse(0, "open")
        self._progress = 0
        self._pulse_due_at = 0.0
        threading.Thread(target=self._exit_with_agent, daemon=True).start()

    def _exit_with_agent(self) -> None:
        try:
            self._socket.recv(1)
        finally:
            os._exit(1)

    def send(self, message: Message) -> None:
        self._socket.sendall(encode(message))

    def announce(self, step: Step, quiet_s: float, copy: int | None = None, first: Sequence[Message] = ()) -> None:
        """Tell the watchdog what this rank is about to do, and how long it may be silent over it.

        Messages that go `first` share the write, and so wake the agent only once.
        """
        self._pulse = Pulse(quiet_s + _PULSE_INTERVAL_S, step, copy, self._progress)
        self._pulse_due_at = time.monotonic() + _PULSE_INTERVAL_S
        self._socket.sendall(b"".join(map(encode, (*first, self._pulse))))

    def note_queueing(self, is_queueing: bool) -> None:
        """Called from inside a call to the GPU."""
        self.activity[0] = activity.QUEUEING if is_queueing else activity.ON_GPU

    def keep_alive(self) -> None:
        """Called between GPU calls and while waiting for others, so that only a stuck rank is silent."""
        if (now := time.monotonic()) >= self._pulse_due_at:
            self._pulse_due_at = now + _PULSE_INTERVAL_S
            self.send(msgspec.structs.replace(self._pulse, progress=self._progress))

    def advance(self) -> None:
        """Ranks that all wait for each other are alive, but never call this."""
        self._progress += 1
