"""The seam for reaching a host: a byte stream to a command that runs there."""

import contextlib
import os
import subprocess
import threading
from collections.abc import Callable, Mapping
from typing import Protocol

CHUNK_BYTES = 1 << 16
_TAIL_BYTES = 1 << 15


class Unreachable(Exception):
    """The host could not be reached; the message says why."""


class Channel(Protocol):
    def receive(self) -> bytes:
        """Block for some of the command's output; empty at its end."""

    def send(self, data: bytes) -> None:
        """May block, and raises OSError once the command is gone."""

    def end_input(self) -> None: ...

    def ending(self) -> tuple[int | None, str]:
        """After the output has ended: the exit status, if one comes soon, and the end of stderr."""

    def close(self) -> None:
        """Let go of the host, unblocking `receive` and `send`. Safe from any thread."""


class Tail:
    """The end of a stream of any length."""

    def __init__(self) -> None:
        self._data = b""

    def add(self, chunk: bytes) -> None:
        self._data = (self._data + chunk)[-_TAIL_BYTES:]

    def text(self) -> str:
        return self._data.decode(errors="backslashreplace").strip()


class Complaints:
    """Drains a stream, so that its writer never blocks, and keeps the end of it."""

    def __init__(self, read: Callable[[], bytes]) -> None:
        self._tail = Tail()
        self._thread = threading.Thread(target=self._drain, args=(read,), daemon=True)
        self._thread.start()

    def _drain(self, read: Callable[[], bytes]) -> None:
        with contextlib.suppress(OSError, ValueError):
            while chunk := read():
                self._tail.add(chunk)

    def text(self) -> str:
        self._thread.join(0.5)
        return self._tail.text()


class ProcessChannel:
    """A local command: the agent itself, the system's ssh, or srun."""

    def __init__(self, command: list[str], environment: Mapping[str, str] = os.environ) -> None:
        pipe = subprocess.PIPE
        try:
            # In a session of its own, so that Ctrl-C reaches only the head, which ends things in order.
            # With no terminal and no askpass, not even a jump host's ssh can prompt.
            self._process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                start_new_session=True,
                env={**environment, "SSH_ASKPASS_REQUIRE": "never"},
            )
        except OSError as error:
            raise Unreachable(f"cannot start {command[0]}: {error.strerror}") from error
        stdin, stdout, stderr = self._process.stdin, self._process.stdout, self._process.stderr
        if stdin is None or stdout is None or stderr is None:
            raise AssertionError("Popen gives each stream that is a pipe")
        self._stdin, self._stdout = stdin, stdout
        self._complaints = Complaints(lambda: stderr.read(CHUNK_BYTES))

    def receive(self) -> bytes:
        return self._stdout.read(CHUNK_BYTES)

    def send(self, data: bytes) -> None:
        view = memoryview(data)
        while view:
            view = view[os.write(self._stdin.fileno(), view) :]

    def end_input(self) -> None:
        self._stdin.close()

    def ending(self) -> tuple[int | None, str]:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        return self._process.returncode, self._complaints.text()

    def close(self) -> None:
        # Not SIGKILL: on SIGTERM an agent still clears its host.
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0.2)
