"""The head alone, on generated inventories and events: planning, journalling, judging and reporting."""

import math
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from benchmarks.tabletop import make_request, survey
from mndiag.app.recorded_run import RecordedRun
from mndiag.diagnostics.bandwidth.planning import next_action
from mndiag.inventory.domains import divide
from mndiag.inventory.preflight import preflight
from mndiag.journal.entries import Divided, Domain, Landed, Launched, Planned, Surveyed
from mndiag.journal.folder import RunFolder, record
from mndiag.plan.pairs import plan_copies
from mndiag.plan.schedule import Launch, assign
from mndiag_workloads.messages import Outcome
from mndiag_workloads.simulation.scenario import Fault, Scenario

_TRAYS = 18


def _rack(conduct: RecordedRun, folder: RunFolder, reports: dict) -> None:
    """All that the head does for a rack but its sockets. Each outcome is a healthy rate."""
    history = conduct.history
    for host in history.request.hosts:
        record(history, folder, Surveyed(host, reports[host]))
    assert not preflight(history.inventory())
    record(history, folder, Planned(plan_copies(history.inventory())))
    while isinstance(launch := next_action(history, math.inf), Launch):
        assert assign(launch, history.inventory().active)
        record(history, folder, Launched(launch.alone))
        for copy in launch.copies:
            record(history, folder, Outcome(copy.id, 770 + copy.id % 3))
        record(history, folder, Landed(started=True))
    del launch
    for host in history.request.hosts:
        record(history, folder, Surveyed(host, reports[host]))


def _hall(conduct: RecordedRun, folder: RunFolder, reports: dict) -> None:
    for host, report in reports.items():
        record(conduct.history, folder, Surveyed(host, report))
    domains = []
    for number, (name, request) in enumerate(divide(conduct.history.inventory()).items(), 1):
        domains.append(Domain(name, request.hosts, f"domain-{number:02}"))
        rack = RecordedRun(request, own := RunFolder(folder.path, name=domains[-1].folder))
        conduct.through_rack(domains[-1].folder, rack, lambda: _rack(rack, own, reports))  # noqa: B023
    record(conduct.history, folder, Divided(tuple(domains)))


def _measure(hosts: int, per_domain: bool) -> tuple[int, float, float, int]:
    """Pairs, seconds, peak MiB and lines of text, in a process of its own."""
    request = replace(make_request(hosts, "gpuPairs=all", "bufferSize=512"), per_domain=per_domain)
    racks = [request.hosts[start : start + _TRAYS] for start in range(0, hosts, _TRAYS)] if per_domain else []
    reports = survey(Scenario(faults=tuple(Fault("cluster", rack, value=rack[0]) for rack in racks)), request).before
    with tempfile.TemporaryDirectory() as log_dir:
        started_at, folder = time.monotonic(), RunFolder(Path(log_dir))
        conduct = RecordedRun(request, folder)
        conduct.through(lambda: (_hall if per_domain else _rack)(conduct, folder, reports))
        seconds = time.monotonic() - started_at
    assert conduct.result.status == "Pass", conduct.result.findings
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return conduct.result.pairs.passed, seconds, peak_mib, conduct.text.count("\n")


def main() -> bool:
    rows = []
    for hosts, per_domain in ((18, True), (180, True), (576, True), (144, False)):
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            rows.append(sorted(pool.apply(_measure, (hosts, per_domain)) for _ in range(5))[2])
        (pairs, seconds, mib, lines), first = rows[-1], rows[0]
        growth = [now / then for now, then in zip(rows[-1], first, strict=True)]
        print(
            f"  {4 * hosts:,} GPUs in {'racks of 72' if per_domain else 'one domain'}: "
            f"{pairs:,} pairs ({growth[0]:.0f}x), "
            f"{seconds:.1f} s ({growth[1]:.1f}x), {mib:.0f} MiB ({growth[2]:.1f}x), {lines} lines"
        )
    print("  targets: growth no faster than the pairs'; at most 30 s, 1,024 MiB and 150 lines")
    return all(
        seconds <= min(30, rows[0][1] * pairs / rows[0][0])
        and mib <= min(1024, rows[0][2] * pairs / rows[0][0])
        and lines <= 150
        for pairs, seconds, mib, lines in rows[1:]
    )
