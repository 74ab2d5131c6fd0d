"""One start of mpirun. It is complete when every rank has said so, whatever mpirun's exit status."""

import math
import secrets
import time
from pathlib import PurePath

from msgspec.structs import replace

from mndiag.execution.context import RunContext
from mndiag.execution.launch_output import LaunchOutput
from mndiag.execution.progress import Progress
from mndiag.hosts.networks import choose_networks
from mndiag.inventory.grouping import host_finding
from mndiag.journal.entries import Landed, Launched, Monitored, Planned
from mndiag.journal.evidence import ends_launch
from mndiag.plan.schedule import Launch, assign, load
from mndiag.released import keep_released_names
from mndiag.request.names import fold, host_of, listed
from mndiag_workloads import messages as m
from mndiag_workloads.host_report import Vitals
from mndiag_workloads.soak import soak_copy
from mndiag_workloads.wire import Record

_ANSWER_LIMIT_S = 20.0
# After a hang, others that began at the same moment get this long to show. So does MPI's complaint.
_HANG_SETTLING_S = 0.7
# Reports from other hosts can trail mpirun's exit.
_EXIT_SETTLING_S = 2.0
_FINALIZE_LIMIT_S = 5.0
_ENDING_LIMIT_S = 5.5


class Site(Record, frozen=True):
    """Where mpirun runs."""

    first_host: str
    # For simulated hosts that are all this machine: each one's agent.
    local_sockets: dict[str, str] | None = None
    networks: tuple[str, ...] = ()
    # Each host's interface and ports, as `prove_connectivity` chose them.
    mpi_settings: dict[str, dict[str, str]] = {}  # noqa: RUF012 - msgspec copies empty defaults


class MpiLaunch:
    def __init__(self, context: RunContext, launch: Launch, site: Site, progress: Progress) -> None:
        self._context = context
        self._launch = launch
        self._site = site
        self._progress = progress
        self._inventory = context.history.inventory()
        request = context.history.request
        gpus = sorted(self._inventory.active, key=lambda gpu: gpu.host != site.first_host)
        self._assignments = assign(launch, gpus)
        self._work = m.Work(
            len(context.history.launches) + 1,
            secrets.randbits(63),
            request.size_bytes,
            1 if launch.soak and request.parameters.iterations is None else request.parameters.samples,
            self._inventory.handles,
            request.patience_s,
            request.expected_s,
            request.timed_copies(launch.soak is not None),
            launch.soak,
            tuple(each.gpu for each in self._assignments if launch.soak),
        )
        # The journal's ID for each copy of a soak that has failed.
        self._adopted: dict[int, int] = {}
        self._by_host: dict[str, list[m.Assignment]] = {}
        for assignment in self._assignments:
            self._by_host.setdefault(host_of(assignment.gpu), []).append(assignment)
        self._launcher = next(iter(self._by_host))
        # Labels, since host names need not resolve for mpirun and may be anything to it.
        self._hosts_by_label = {f"mndiag-host{number}": host for number, host in enumerate(self._by_host) if number}
        self._awaited = {copy.id: copy for copy in launch.copies}
        self._ready: set[str] = set()
        self._finished: set[str] = set()
        self._stuck_gpus: list[str] = []
        self._counts: dict[str, int] = {}
        self._output = LaunchOutput()
        self._mpirun_status: int | None = None
        self._killed: str | None = None
        self._trouble: str | None = None
        # The failure of the first rank that hung or died.
        self._rank_lost: m.Failure | None = None
        self._end_at = math.inf
        self._moved_at = time.monotonic()

    def run(self) -> bool:
        """Whether every rank finished."""
        if self._prepare():
            self._context.record(Launched(self._launch.alone, self._launch.soak))
            self._context.fleet.send(self._launcher, self._mpirun_order())
            self._watch()
            self._end()
            self._context.record(Landed(self._all(self._ready), self._explain(), tuple(self._stuck_gpus)))
        return self._all(self._finished)

    def _all(self, gpus: set[str]) -> bool:
        return len(gpus) == len(self._assignments)

    def _prepare(self) -> bool:
        context, request = self._context, self._context.history.request
        work = self._work
        sockets = self._site.local_sockets
        rack_folder = str(PurePath(sockets[self._site.first_host]).parent) if sockets else None
        remaining_s = context.deadline_at - time.monotonic()
        # The selftest judges no speed, and may share its GPU with a display.
        watch = request.same_gpu is None and (not request.parameters.all_pairs or request.is_strict)
        for host, assignments in self._by_host.items():
            settings = self._site.mpi_settings.get(host, {})
            context.fleet.send(host, m.Prepare(work, tuple(assignments), remaining_s, watch, rack_folder, settings))
        silent = context.gather(self._by_host, lambda _, report: isinstance(report, m.Prepared), _ANSWER_LIMIT_S, 0)
        for host in [] if context.halted else silent:
            context.expel(host, "its agent did not accept the launch")
        context.log("stdout", f"Launch {work.launch}: {len(self._assignments)} ranks on {fold(self._by_host)}\n")
        return not context.halted

    def _mpirun_order(self) -> m.StartMpirun:
        if (sockets := self._site.local_sockets) is not None:
            by_rank = tuple(sockets[host_of(each.gpu)] for each in self._assignments)
            return m.StartMpirun((("localhost", len(by_rank)),), sockets=by_rank)
        labelled = {"localhost": self._launcher} | self._hosts_by_label
        slots = tuple((label, len(self._by_host[host])) for label, host in labelled.items())
        site = self._site
        if site.networks or site.mpi_settings or not self._context.history.request.parameters.detect_interfaces:
            return m.StartMpirun(slots, site.networks)
        return m.StartMpirun(
            slots, choose_networks([self._inventory.reports[host].addresses for host in self._by_host])
        )

    def _end_within(self, seconds: float) -> None:
        self._end_at = min(self._end_at, time.monotonic() + seconds)

    def _watch(self) -> None:
        started_at = self._moved_at = time.monotonic()
        # Longer than any rank's own allowance, so that a stuck rank is named rather than the job.
        stall_limit_s = (
            self._work.patience_for(max(map(load, self._launch.serial), default=1)) + m.RELEASE_ALLOWANCE_S + 5
        )
        while not self._context.halted and (now := time.monotonic()) < self._end_at:
            if not self._all(self._ready):
                if now - started_at > m.START_UP_ALLOWANCE_S:
                    late = {host_of(each.gpu) for each in self._assignments if each.gpu not in self._ready}
                    self._trouble = f"the ranks on {fold(late)} did not start within {m.START_UP_ALLOWANCE_S} s"
                    return
            elif now - self._moved_at > stall_limit_s:
                self._trouble = f"all ranks waited for each other for {stall_limit_s:.0f} s; check MPI's network"
                return
            if event := self._context.receive(min(self._end_at, self._context.deadline_at) - now):
                self._handle(*event)

    def _end(self) -> None:
        context = self._context
        for host in self._by_host:
            context.fleet.send(host, m.EndLaunch())
        for host in context.gather(self._by_host, self._handle, _ANSWER_LIMIT_S, _ENDING_LIMIT_S):
            context.expel(host, "its agent did not confirm the end of the launch")

    def _explain(self) -> str | None:
        """What went wrong with MPI itself, if anything, with Open MPI's own complaint."""
        if self._context.closed:
            return None
        complaint, lost, finished = self._output.complaint(), self._rank_lost, self._all(self._finished)
        if self._killed and self._all(self._ready):
            # Whatever Open MPI says after that is only a consequence.
            return self._killed
        trouble = self._killed
        if trouble is None and lost is not None:
            died_in_mpi = (lost.error, lost.step) == (m.CRASH, "mpi")
            return f"the rank of {lost.gpu} died in MPI: {complaint}" if died_in_mpi and complaint else None
        trouble = trouble or self._trouble
        if trouble is None and self._mpirun_status is not None and (self._mpirun_status != 0 or not finished):
            when = "" if finished else " before its ranks had finished"
            trouble = f"mpirun exited with status {self._mpirun_status}{when}"
        return f"{trouble}: {complaint}" if trouble and complaint else trouble

    def _adopt(self, report: m.Report) -> m.Report:
        """A soak's copy is planned when it fails. A soak ends with the step that did."""
        soak, history = self._launch.soak, self._context.history
        if soak is None or not isinstance(report, m.Outcome | m.Incident) or report.copy is None:
            return report
        if report.copy not in self._adopted and report.copy >= 0 and len(self._adopted) < 3 * len(soak.gpus):
            number = self._adopted[report.copy] = len(history.copies)
            self._awaited[number] = replace(soak_copy(soak, report.copy), id=number, step=number)
            self._context.record(Planned((self._awaited[number],)))
        return replace(report, copy=self._adopted.get(report.copy, -1))

    def _is_plausible(self, host: str, report: m.Report) -> bool:
        """A host speaks only for its own ranks, and only of this launch's copies."""
        gpus = [each.gpu for each in self._by_host.get(host, ())]
        match report:
            case m.Outcome():
                copy = self._awaited.get(report.copy)
                return (
                    copy is not None
                    and copy.destination in gpus
                    and (not report.failure or report.failure.gpu in copy.ends)
                )
            case m.Incident():
                copies = self._context.history.copies
                own = report.copy is None or (
                    0 <= report.copy < len(copies) and report.failure.gpu in copies[report.copy].ends
                )
                return own and report.failure.gpu in gpus
            case m.Soaked():
                return report.gpu in gpus and self._launch.soak is not None and self._launch.soak.covers(report)
            case m.Ready() | m.Finished():
                return report.gpu in gpus
            case m.LaunchEnded():
                return set(report.stuck_gpus) <= set(gpus)
            case m.StartDaemon():
                return host == self._launcher and report.label in self._hosts_by_label
            case m.Exited():
                return host == (self._launcher if report.label is None else self._hosts_by_label.get(report.label))
        return True

    def _handle(self, host: str, report: m.Report) -> bool:
        """True once the host has ended its part."""
        context, report = self._context, self._adopt(report)
        if not self._is_plausible(host, report):
            context.expel(host, f"it sent a {type(report).__name__} that is not its to send")
            return False
        match report:
            case m.Outcome():
                self._outcome(report)
            case m.Soaked():
                context.record(report)
                self._progress.soaked(report)
            case Vitals():
                own = tuple(each for each in report.gpus if f"{host}/{each.index}" in self._inventory.gpus)
                context.record(Monitored(host, Vitals(own)))
                self._progress.monitored(host, own)
            case m.Incident():
                context.record(report)
                context.log("stderr", f"{report.failure}\n")
                if ends_launch(report.failure):
                    self._rank_lost = self._rank_lost or report.failure
                    more_to_come = report.failure.error == m.HANG or report.failure.step == "mpi"
                    self._end_within(_HANG_SETTLING_S if more_to_come else 0)
            case m.Heartbeat() if self._counts.get(host, 0) != report.progress:
                self._counts[host], self._moved_at = report.progress, time.monotonic()
            case m.Ready():
                self._ready.add(report.gpu)
                self._moved_at = time.monotonic()
            case m.Finished():
                self._finished.add(report.gpu)
                if self._all(self._finished):
                    self._end_within(_FINALIZE_LIMIT_S if self._mpirun_status is None else 0)
            case m.StartDaemon():
                context.fleet.send(self._hosts_by_label[report.label], report)
            case m.Exited():
                self._exited(host, report)
            case m.Output():
                context.log(report.stream, report.text)
                self._output.add(host, report.text)
            case m.Intruder() if not context.halted:
                problem = f"another process began to use a GPU during the run: {listed(report.processes)}."
                context.note(host_finding("foreign-process", [host], problem))
            case m.LaunchEnded():
                self._stuck_gpus += report.stuck_gpus
                return True
        return False

    def _outcome(self, outcome: m.Outcome) -> None:
        copy = self._awaited.pop(outcome.copy)
        self._context.record(outcome)
        self._progress.count(failed=outcome.failure is not None and outcome.failure.error != m.WAIVED)
        what = f"{copy.testcase} {copy.source} -> {copy.destination}, executed by {copy.executor}"
        if outcome.failure is None:
            figure = f"{outcome.gb_per_s:.2f} GB/s" if outcome.gb_per_s else f"{outcome.latency_ns:.0f} ns"
            self._context.log("stdout", f"{what}: {figure}\n")
        else:
            self._context.log("stderr", f"{what}: {outcome.failure}\n")

    def _exited(self, host: str, report: m.Exited) -> None:
        name = "mpirun" if report.label is None else "the MPI daemon"
        # A daemon may be a site's shell script, which reports a signal as 128 plus its number.
        signal = -report.status if report.status < 0 or report.label is None else report.status - 128
        if 0 < signal < 32:
            self._killed = self._killed or f"{name} on {host} was killed by signal {signal}"
        if report.label is None:
            self._mpirun_status = report.status
            self._end_within(0 if self._all(self._finished) or not self._ready else _EXIT_SETTLING_S)
        else:
            self._context.fleet.send(self._launcher, report)
            if report.status != 0:
                self._trouble = self._trouble or f"{name} on {host} exited with status {report.status}"
                self._end_within(_EXIT_SETTLING_S)


keep_released_names(__name__)
