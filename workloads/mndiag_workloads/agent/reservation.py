"""One run at a time on a host. The reservation is an abstract Unix socket: every user sees it, the
kernel names its holder, and it cannot outlive the process."""

import asyncio
import contextlib
import errno
import hashlib
import pwd
import socket

from mndiag_workloads import linux
from mndiag_workloads.messages import Begin
from mndiag_workloads.wire import as_text

_PATIENCE_S = 1.0


class Reserved(Exception):
    """The message says by whom."""


def _address(begin: Begin) -> str:
    if begin.simulation is None:
        return "\0mndiag-reservation"
    scope = f"{begin.simulation.scope}\0{begin.host.lower()}"
    return f"\0mndiag-rehearsal-{hashlib.sha256(scope.encode()).hexdigest()[:32]}"


def holder(begin: Begin) -> str | None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_PATIENCE_S)
        try:
            connection.connect(_address(begin))
        except ConnectionRefusedError:
            return None
        except OSError:
            return "a process that does not answer"
        pid, uid = linux.peer_pid_and_uid(connection)
        user, claim = str(uid), ""
        with contextlib.suppress(KeyError):
            user = as_text(pwd.getpwuid(uid).pw_name)
        with contextlib.suppress(OSError):
            claim = connection.recv(300).decode(errors="replace")
    return f"pid {pid} of user {user}" + (f" ({claim})" if claim else "")


async def reserve(begin: Begin) -> asyncio.Server:
    def introduce(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(begin.holder.encode())
        writer.close()

    try:
        return await asyncio.start_unix_server(introduce, _address(begin))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        raise Reserved(holder(begin) or "a process that does not answer") from None
