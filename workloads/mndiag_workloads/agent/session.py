"""The agent's conversation with the head, and with the ranks and relays of its host."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
import time
from pathlib import Path
from typing import cast

import msgspec

from mndiag_workloads import linux, tcp_check
from mndiag_workloads.agent import openmpi
from mndiag_workloads.agent.job import Job
from mndiag_workloads.agent.listeners import Listeners
from mndiag_workloads.agent.prober import Prober, foreign_pids
from mndiag_workloads.agent.reservation import Reserved, holder, reserve
from mndiag_workloads.agent.tasks import Tasks
from mndiag_workloads.host_report import Process
from mndiag_workloads.messages import (
    HEARTBEAT_S,
    SILENCE_LIMIT_S,
    Begin,
    Briefing,
    EndLaunch,
    Exited,
    Heartbeat,
    Hello,
    Intruder,
    LaunchEnded,
    Order,
    Prepare,
    Prepared,
    StartDaemon,
    StartMpirun,
    Survey,
    Welcome,
)
from mndiag_workloads.processes import describe, kill_descendants
from mndiag_workloads.simulation.scenario import Scenario
from mndiag_workloads.tcp_messages import Dial, Dialled, Listen, StopListening
from mndiag_workloads.wire import MAX_ORDER_BYTES, MAX_REPORT_BYTES, Message, as_text, encode

_TICK_S = 0.15
_PROCESS_POLL_S = 0.5
# The head ends a late job itself; this is for a head that is alive but stuck.
_DEADLINE_GRACE_S = 3.0
_decode_order = msgspec.json.Decoder(Order).decode
_decode_caller = msgspec.json.Decoder(Hello | StartDaemon).decode


class _SessionOver(Exception):
    pass


class Session:
    _begin: Begin
    _prober: Prober
    _to_head: asyncio.WriteTransport

    def __init__(self, folder: Path, probe_pid: int) -> None:
        self.survivors: tuple[Process, ...] = ()
        self._folder = folder
        self._socket = str(folder / "agent")
        self._probe_pid = probe_pid
        self._mpirun = ""
        self._reservation: asyncio.Server | None = None
        self._job: Job | None = None
        self._relays: dict[str, asyncio.StreamWriter] = {}
        self._former_ranks: set[int] = set()
        self._heard_at = time.monotonic()
        self._tasks = Tasks()
        self._listeners = Listeners()

    async def run(self, from_head: int, to_head: int, probe: socket.socket) -> None:
        """Until the head closes the session or falls silent."""
        loop = asyncio.get_running_loop()
        orders = asyncio.StreamReader(limit=MAX_ORDER_BYTES)
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(orders), os.fdopen(from_head, "rb"))
        self._to_head, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(os.dup(to_head), "wb"))
        self._prober = Prober(*await asyncio.open_unix_connection(sock=probe, limit=MAX_REPORT_BYTES))
        await asyncio.start_unix_server(self._receive_caller, self._socket, backlog=1024)
        loop.add_signal_handler(signal.SIGCHLD, self._child_ended)
        try:
            for duty in (self._obey(orders), self._beat(), self._tick(), self._watch_processes(), self._monitor()):
                self._tasks.start(duty)
            await self._tasks.run_until_error()
        except _SessionOver:
            if self._job is not None:
                await self._end_job()
        finally:
            if self._reservation is not None:
                self._reservation.close()

    def _tell(self, *messages: Message) -> None:
        if not self._to_head.is_closing():
            self._to_head.write(b"".join(map(encode, messages)))

    async def _obey(self, orders: asyncio.StreamReader) -> None:
        try:
            while (line := await orders.readline()).endswith(b"\n"):
                self._heard_at = time.monotonic()
                await self._carry_out(_decode_order(line))
        except (ValueError, ConnectionError) as error:
            print(f"mndiag agent: bad input from the head: {error}", file=sys.stderr)
        raise _SessionOver

    async def _carry_out(self, order: Order) -> None:
        job = self._job
        match order:
            case Begin():
                await self._welcome(order)
            case Survey():
                self._tasks.start(self._survey())
            case Listen():
                self._tell(await self._listeners.open(order))
            case Dial():
                self._tasks.start(self._dial(order))
            case StopListening():
                self._listeners.close()
            case Prepare() if self._reservation is not None:
                openmpi.write_rank_script(self._folder, order.mpi_settings)
                self._job = Job(order, self._folder, self._tell)
                self._tell(Prepared())
            case StartMpirun() if job is not None:
                relay = openmpi.write_relay(self._folder, self._socket)
                environment = openmpi.environment(self._folder, order.sockets or (self._socket,))
                job.start(openmpi.mpirun_command(self._mpirun, order, relay, job.order.mpi_settings), environment, None)
            case StartDaemon() if job is not None:
                command = openmpi.daemon_command(self._mpirun, order, job.order.mpi_settings)
                job.start(command, openmpi.environment(self._folder, (self._socket,)), order.label)
            case Exited(label=str(label)) if label in self._relays:
                self._relays.pop(label).write(encode(order))
            case EndLaunch():
                self._tell(await self._end_job())

    async def _welcome(self, begin: Begin) -> None:
        self._begin = begin
        simulation = begin.simulation
        if simulation and msgspec.json.decode(simulation.scenario, type=Scenario).find("unreachable", begin.host):
            print("No route to host (simulated)", file=sys.stderr)
            raise _SessionOver
        self._prober.begin(begin)
        if not begin.reserve:
            self._tell(Welcome(self._socket, holder(begin)))
            return
        try:
            self._reservation = await reserve(begin)
        except Reserved as reserved:
            self._tell(Welcome(self._socket, str(reserved)))
        else:
            self._tell(Welcome(self._socket))

    async def _survey(self) -> None:
        report = await self._prober.report()
        self._mpirun = self._mpirun or await self._prober.mpirun()
        self._tell(report)

    async def _dial(self, order: Dial) -> None:
        self._tell(Dialled(await tcp_check.dial(order.targets, order.limit_s)))

    async def _end_job(self) -> LaunchEnded:
        job = self._job
        if job is None:
            return LaunchEnded()
        job.tick(0)
        job.ending = True
        spare = [self._probe_pid, *(each.pid for each in self.survivors)]
        survivors = await asyncio.to_thread(kill_descendants, spare)
        job.drain()
        self._job = None
        self._relays.clear()
        self.survivors += survivors
        ranks = job.gpus_by_pid
        self._former_ranks |= set(ranks)
        return LaunchEnded(survivors, tuple(ranks[each.pid] for each in survivors if each.pid in ranks))

    async def _receive_caller(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """A rank or a relay. The folder's mode keeps other users out."""
        with contextlib.closing(writer), contextlib.suppress(ValueError, ConnectionError, asyncio.CancelledError):
            request, job = _decode_caller(await reader.readline()), self._job
            if job is None or job.ending:
                return
            if isinstance(request, StartDaemon):
                self._relays[request.label] = writer
                self._tell(StartDaemon(request.label, request.command, as_text(openmpi.prefix(self._mpirun))))
                await reader.read(1)
                return
            for assignment in job.order.assignments:
                if assignment.rank == request.rank:
                    folder = str(self._folder)
                    rack_folder = job.order.rack_folder or folder
                    writer.write(
                        encode(Briefing(job.order.work, assignment, folder, rack_folder, self._begin.simulation))
                    )
                    # A rank says nothing more until it is briefed, so the job misses nothing.
                    cast(asyncio.Transport, writer.transport).pause_reading()
                    line = writer.get_extra_info("socket").dup()
                    await job.follow(assignment, linux.peer_pid_and_uid(line)[0], line)

    async def _beat(self) -> None:
        while time.monotonic() - self._heard_at < SILENCE_LIMIT_S:
            self._tell(Heartbeat(self._job.progress if self._job else 0))
            await asyncio.sleep(HEARTBEAT_S)
        print(f"mndiag agent: nothing from the head for {SILENCE_LIMIT_S:.0f} s", file=sys.stderr)
        raise _SessionOver

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            if self._job is not None:
                self._job.tick(_TICK_S)
                if time.monotonic() > self._job.deadline_at + _DEADLINE_GRACE_S and not self._job.ending:
                    raise _SessionOver

    def _child_ended(self) -> None:
        """The launcher's exit is not left waiting for a tick."""
        if self._job is not None:
            self._job.tick(0)

    async def _monitor(self) -> None:
        while True:
            soak = self._job.order.work.soak if self._job else None
            await asyncio.sleep(soak.report_s / 2 if soak else _PROCESS_POLL_S)
            if soak and not soak.trial and self._job is not None and self._job.progress:
                self._tell(await self._prober.vitals())

    async def _watch_processes(self) -> None:
        """A stranger must be seen twice in a row: a rank that has just died can linger in NVML's list."""
        before: set[int] = set()
        while True:
            await asyncio.sleep(_PROCESS_POLL_S)
            job, now = self._job, set()
            if job is not None and job.order.watch_processes:
                listed = await self._prober.pids([each.uuid for each in job.order.assignments])
                ours = set(job.gpus_by_pid) | {each.pid for each in self.survivors}
                now = foreign_pids(listed, ours, self._former_ranks)
                if now & before and not job.ending:
                    self._tell(Intruder(tuple(map(describe, sorted(now & before)))))
            before = now
