"""Passing a file descriptor to other ranks of the host: its bare number would mean nothing to them."""

import contextlib
import os
import secrets
import socket
import threading
from pathlib import Path


class DescriptorServer:
    """Owns a descriptor, and gives a duplicate to whoever connects."""

    def __init__(self, descriptor: int, folder: Path) -> None:
        self.path = folder / f"fd-{secrets.token_hex(6)}"
        self._descriptor = descriptor
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self.path))
        self._listener.listen()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        while True:
            try:
                connection, _ = self._listener.accept()
            except OSError:
                return
            with connection, contextlib.suppress(OSError):
                socket.send_fds(connection, [b"\0"], [self._descriptor])

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()
        self.path.unlink()
        os.close(self._descriptor)


def fetch_descriptor(path: bytes) -> int:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        _, descriptors, _, _ = socket.recv_fds(connection, 1, 1)
    if not descriptors:
        raise ConnectionError("the peer sent no descriptor")
    return descriptors[0]
