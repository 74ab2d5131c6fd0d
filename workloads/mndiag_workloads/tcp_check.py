"""Test connections between hosts, made the way Open MPI makes its own.

A listener answers each connection with its token. So a caller knows that it reached the right host,
and not another machine that has the same address.
"""

import asyncio
import contextlib
import errno
import os
import resource
import socket
from collections.abc import Iterable, Sequence

from mndiag_workloads.tcp_messages import Target

# Larger than a jumbo frame, so that a path which drops large packets fails here and not in MPI.
_ANSWER_BYTES = 16 << 10
_HANG_UP_LIMIT_S = 5
_FILES_WANTED = 8192


def _answer(token: str) -> bytes:
    return token.encode().ljust(_ANSWER_BYTES)


def allow_many_connections() -> None:
    """Raise the limit on open files, which is usually 1,024. The first host hears from all others at once."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _FILES_WANTED:
        resource.setrlimit(resource.RLIMIT_NOFILE, (_FILES_WANTED if hard < 0 else min(hard, _FILES_WANTED), hard))


def _bind(address: str, ports: Iterable[int]) -> socket.socket:
    for port in ports:
        with contextlib.suppress(OSError):
            return socket.create_server((address, port))
    raise OSError(errno.EADDRINUSE, "no port of the range is free")


async def listen(token: str, ports: Iterable[int], address: str = "") -> asyncio.Server:
    """Listen on the first free port. Port 0 is any. The default address is all of the host's, as in Open MPI."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.TimeoutError, asyncio.CancelledError):
            writer.write(_answer(token))
            # The side that closes first keeps its port for a minute, and MPI may need this one.
            await asyncio.wait_for(reader.read(1), _HANG_UP_LIMIT_S)

    return await asyncio.start_server(answer, sock=_bind(address, ports), backlog=socket.SOMAXCONN)


def port_of(server: asyncio.Server) -> int:
    return int(server.sockets[0].getsockname()[1])


async def _call(target: Target) -> bytes:
    reader, writer = await asyncio.open_connection(target.address, target.port, local_addr=(target.source, 0))
    with contextlib.closing(writer):
        return await reader.readexactly(_ANSWER_BYTES)


async def _try(target: Target, limit_s: float) -> str | None:
    try:
        answer = await asyncio.wait_for(_call(target), limit_s)
    except asyncio.TimeoutError:
        return f"no answer within {limit_s:g} s"
    except asyncio.IncompleteReadError:
        return "the connection was closed"
    except OSError as error:
        return os.strerror(error.errno) if error.errno else str(error)
    return None if answer == _answer(target.token) else "another machine answered"


async def dial(targets: Sequence[Target], limit_s: float) -> tuple[str | None, ...]:
    """Connect to all targets at once. Returns why each one failed, or None where it worked."""
    return tuple(await asyncio.gather(*(_try(target, limit_s) for target in targets)))
