"""A whole run in one process: the real planner and judge, with the fault model in place of ranks."""

import statistics

from mndiag import __version__
from mndiag.inventory.preflight import preflight
from mndiag.journal.entries import FORMAT, Ended, Landed, Launched, Noted, Opened, Planned, Surveyed
from mndiag.journal.evidence import Evidence
from mndiag.journal.history import History
from mndiag.plan.pairs import plan_copies, reference_copies
from mndiag.plan.recovery import is_stuck, next_launch
from mndiag.plan.schedule import Launch
from mndiag.request.parameters import parse_parameters
from mndiag.request.records import Request, Schedule
from mndiag.result.confirmation import confirmations
from mndiag_workloads.host_report import HostReport, Mpi
from mndiag_workloads.messages import CRASH, HANG, MISMATCH, Failure, Incident, Outcome
from mndiag_workloads.simulation import model, probe
from mndiag_workloads.simulation.scenario import Scenario
from mndiag_workloads.testcases import Copy, gb_per_s


def make_request(
    hosts: int, *items: str, schedule: Schedule | None = None, seed: int = 1, **options: object
) -> Request:
    parameters, _ = parse_parameters(None, [f"bandwidth.{item}" for item in items])
    names = tuple(f"node{number:02}" for number in range(1, hosts + 1))
    usual: Schedule = "sequential" if parameters.all_pairs else "rounds"
    return Request(names, parameters, schedule or usual, seed, simulate="tabletop", **options)  # type: ignore[arg-type]


class _Table:
    def __init__(self, scenario: Scenario, request: Request) -> None:
        self.history = History(Opened(FORMAT, __version__, "", request))
        self._scenario = scenario
        self._request = request
        self._first_strike = True

    def survey(self, used: set[str]) -> None:
        for tray, host in enumerate(self._request.hosts):
            driver = probe.read_driver(self._scenario, host, tray, used.__contains__)
            self.history.add(Surveyed(host, HostReport(driver, Mpi("5.0.0", "mpirun"))))

    def _rate(self, copy: Copy, launch: int) -> float:
        size = self._request.size_bytes
        samples = range(self._request.parameters.samples)
        seconds = statistics.median(
            model.sample_seconds(self._scenario, [copy], 2, size, launch, each) for each in samples
        )
        return gb_per_s(size, seconds)

    def fly(self, launch: Launch) -> None:
        """As the ranks would, but one copy after another. For the one-way pair testcases only."""
        add, number = self.history.add, len(self.history.launches) + 1
        copies = launch.copies
        add(Launched(launch.alone))
        idle: set[str] = set()
        for copy in copies:
            if not idle.isdisjoint(copy.ends):
                continue
            effect = model.effect(self._scenario, copy, number)
            dying = next((gpu for gpu in copy.ends if self._scenario.find("crash", gpu)), None)
            if dying or effect.kind == "hang":
                add(Incident(Failure(dying or copy.executor, "copy", CRASH if dying else HANG, sticky=True), copy.id))
                break
            failure = {
                "sticky": Failure(copy.executor, "copy", model.STICKY_ERROR, sticky=True),
                "no-import": Failure(copy.executor, "import", model.IMPORT_ERROR),
                "corrupt": Failure(copy.destination, "verify", MISMATCH),
            }.get(effect.kind)
            add(Outcome(copy.id, failure=failure) if failure else Outcome(copy.id, self._rate(copy, number)))
            if effect.kind == "sticky":
                idle.update([copy.executor] if copy.id in launch.probing else copy.ends)
            if effect.bystanders and self._first_strike:
                self._first_strike = False
                ranks = sorted({gpu for each in copies for gpu in each.ends})
                for gpu in model.bystanders(self._scenario, ranks, copy, effect.bystanders):
                    idle.add(gpu)
                    add(Incident(Failure(gpu, "idle", model.STICKY_ERROR, sticky=True)))
        add(Landed(started=True))


def play(scenario: Scenario, request: Request) -> History:
    table = _Table(scenario, request)
    history = table.history
    table.survey(set())
    for found in preflight(history.inventory()):
        history.add(Noted(found))
    history.add(Planned(plan_copies(history.inventory())))
    wanted: Planned | None = Planned(reference_copies(history.inventory(), history.planned))
    while wanted is not None:
        history.add(wanted)
        while (launch := next_launch(evidence := Evidence(history))) is not None:
            if is_stuck(evidence):
                raise RuntimeError("the planner makes no progress")
            table.fly(launch)
        wanted = confirmations(evidence)
    table.survey({gpu for attempt in evidence.attempts for gpu in attempt.copy.ends})
    history.add(Ended(0))
    return history
