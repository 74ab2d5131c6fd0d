"""Waking a rank on the same machine. MPI has no way to sleep until a message comes; this is one."""

import os
import select
import socket
import struct

_LONGEST_NAP_US = 200_000


class Doorbell:
    """Only ever a hint: a lost ring costs a nap, and a stray one costs a look."""

    def __init__(self, folder: str, launch: int, rank: int) -> None:
        self._prefix = f"{folder}/bell-{launch}-"
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, _LONGEST_NAP_US))
        self._socket.bind(f"{self._prefix}{rank}")
        self._nearby: dict[int, bool] = {}

    def is_nearby(self, rank: int) -> bool:
        """Known once MPI has started, since every rank makes its bell before that."""
        if rank not in self._nearby:
            self._nearby[rank] = os.path.exists(f"{self._prefix}{rank}")
        return self._nearby[rank]

    def ring(self, rank: int) -> None:
        if self.is_nearby(rank):
            try:  # noqa: SIM105 - `suppress` would double the cost of a ring
                self._socket.sendto(b"", socket.MSG_DONTWAIT, f"{self._prefix}{rank}")
            except OSError:
                pass

    def nap(self, seconds: float | None = None) -> None:
        """Until a ring; at most that long, or by default a fifth of a second."""
        if seconds is not None and not select.select([self._socket], [], [], seconds)[0]:
            return
        try:  # noqa: SIM105
            self._socket.recv(1)
        except BlockingIOError:
            pass
