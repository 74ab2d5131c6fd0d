"""The agent's side of the probe process."""

import asyncio
import os

import msgspec

from mndiag_workloads.host_report import HostReport, Vitals
from mndiag_workloads.messages import Begin
from mndiag_workloads.probe import server
from mndiag_workloads.wire import encode

PROBE_LIMIT_S = 45


class Prober:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._turn = asyncio.Lock()
        self._error: str | None = None

    def begin(self, begin: Begin) -> None:
        self._writer.write(encode(begin))

    async def _ask(self, request: bytes) -> bytes | None:
        async with self._turn:
            if self._error is None:
                try:
                    self._writer.write(request)
                    return await asyncio.wait_for(self._reader.readuntil(), PROBE_LIMIT_S)
                except asyncio.TimeoutError:
                    self._error = f"NVML or MPI did not answer within {PROBE_LIMIT_S} s"
                except (asyncio.IncompleteReadError, ConnectionError):
                    self._error = "the probe died while reading NVML or MPI"
        return None

    async def report(self) -> HostReport:
        answer = await self._ask(server.REPORT)
        return HostReport(error=self._error) if answer is None else msgspec.json.decode(answer, type=HostReport)

    async def mpirun(self) -> str:
        """mpirun's exact path, or "" if there is none. The report has it only as text."""
        answer = await self._ask(server.MPIRUN)
        return "" if answer is None else os.fsdecode(msgspec.json.decode(answer, type=bytes))

    async def vitals(self) -> Vitals:
        answer = await self._ask(server.VITALS)
        return Vitals() if answer is None else msgspec.json.decode(answer, type=Vitals)

    async def pids(self, uuids: list[str] | None = None) -> set[int]:
        """Of the processes on these GPUs, or on any of the host's."""
        answer = await self._ask(server.PIDS if uuids is None else msgspec.json.encode(uuids) + b"\n")
        return set() if answer is None else msgspec.json.decode(answer, type=set[int])


def foreign_pids(listed: set[int], ours: set[int], former: set[int]) -> set[int]:
    """Which processes on the GPUs are not our ranks, present or former.

    Under a PID namespace NVML lists our ranks by numbers that we never saw. So strangers count
    only when they outnumber the ranks that are missing from the list.
    """
    strangers = listed - ours - former
    return strangers if len(strangers) > len(ours - listed) else set()
