"""Turn an inquiry into the run's findings and measurements."""

import statistics
from collections.abc import Iterator

from mndiag.diagnostics.nccl.culprits import Culprits, shortfall_in_words
from mndiag.diagnostics.nccl.groups import shortfall
from mndiag.diagnostics.nccl.inquiry import Inquiry
from mndiag.diagnostics.nccl.pairs import PairFindings
from mndiag.diagnostics.nccl.readings import Reading
from mndiag.diagnostics.trial_diagnostic import Judgement
from mndiag.findings import Finding, counted, finding, quoted
from mndiag.inventory.grouping import grouped
from mndiag.request.names import fold, host_of
from mndiag.request.records import SMALLEST_JUDGED_MIB
from mndiag.result.records import CollectiveResult, NcclLibrary, RailRate, Status
from mndiag_workloads.runners.nccl.terms import LIBRARY, VERSION, moved_bytes

_WHY_NO_POOL = {
    "nvlink": "no two GPUs share NVLink",
    "nvls": "no two GPUs share NVLink",
    "network": "there is only one host",
    "rails": "no two hosts have a working RDMA adapter",
}
_PATH_NAMES = {"nvlink": "NVLink", "nvls": "switch reduction", "network": "the network", "rails": "single rails"}


def _objections(inquiry: Inquiry) -> dict[int, str]:
    objections = {each.state.id: each.describe_failure() for each in inquiry.readings if each.symptom}
    for search in inquiry.groups.values():
        if (short := shortfall(search.wholes, inquiry.speed)) and short.is_floor:
            objections |= {each.state.id: shortfall_in_words(short) for each in search.wholes if not each.symptom}
    return objections


def _hosts(readings: list[Reading]) -> list[str]:
    return list(dict.fromkeys(host_of(gpu) for each in readings for gpu in each.members))


def _path_findings(inquiry: Inquiry) -> Iterator[Finding]:
    unproven = (each for each in inquiry.readings if each.symptom is None and not each.is_proven)
    for (path, transport), own in grouped(unproven, lambda each: (each.pool.path, each.transport)).items():
        seen = "do not show which way the data took" if transport == "unknown" else f"show {transport}"
        message = f"{fold(_hosts(own))}: the path {path} is not proven. NCCL's log and the byte counters {seen}."
        yield finding("path-unknown", message, _hosts(own))
    hosts = sorted(set(map(host_of, inquiry.without_gpudirect)))
    if len(hosts) == len(inquiry.inventory.active_hosts):
        yield finding(
            "no-gpudirect", "All hosts sent their RDMA traffic through host memory, without GPUDirect.", hosts
        )
    present = {pool.path for pool in inquiry.pools.values()}
    for path in inquiry.spec.paths:
        if path not in present:
            yield finding("path-missing", f"nccl.paths names {path}, but {_WHY_NO_POOL[path]}.")
    request = inquiry.inventory.request
    if request.policy and request.policy.nccl_min_gb_per_s:
        for name in request.policy.nccl_min_gb_per_s:
            if name not in present and not inquiry.spec.paths:
                yield finding("path-missing", f"The policy has a floor for {name}, but this hardware lacks that path.")
    unjoined = len(inquiry.inventory.active_hosts) > 1 and all(len(pool.hosts) == 1 for pool in inquiry.pools.values())
    if unjoined and not inquiry.spec.paths:
        message = "No collective ran between hosts. They share no NVLink domain, and no two have a working adapter."
        yield finding("path-unknown", message, remedy="Check `ibstat`. To test NVLink alone, add -p nccl.paths=nvlink.")


def _speed_findings(inquiry: Inquiry, blamed: set[str]) -> Iterator[Finding]:
    request, speed = inquiry.inventory.request, inquiry.speed
    wholes = [(each, measure) for each in inquiry.readings if each.purpose == "whole" for measure in each.rates]
    if inquiry.spec.sizes[-1] < SMALLEST_JUDGED_MIB:
        yield finding("ignored", f"NCCL's speed is not judged, because all sizes are under {SMALLEST_JUDGED_MIB} MiB.")
    elif request.is_strict and wholes and not (speed.is_binding or any(speed.floor(*each) for each in wholes)):
        remedy = "State one as nccl_min_gb_per_s in a policy, or name a --baseline."
        yield finding("no-floor", "NCCL has no floor, so a cluster that is slow all over would go unseen.", (), remedy)
    if request.baseline and wholes and not any(speed.from_baseline(*each) for each in wholes):
        message = f"The baseline {quoted(request.baseline.run_dir)} has no NCCL group of a like path, size and count."
        yield finding("baseline-unsuited", message)
    undecided = [each.pool.place(gpu) for each in inquiry.pairs.values() for gpu in each.undecided() if each.readings]
    if undecided and not blamed and all(each.has_run for each in inquiry.all_readings):
        parts = counted(len(undecided), "part")
        message = f"NCCL's rates vary by {100 * speed.noise:.1f}%. The speed of {parts} could not be judged."
        yield finding("too-noisy", message, remedy="Stop other traffic and run again, or raise nccl.iterations.")


def _libraries(inquiry: Inquiry) -> tuple[NcclLibrary, ...]:
    hosts: dict[tuple[str, str], set[str]] = {}
    for reading in inquiry.all_readings:
        for gpu, report in reading.state.reports.items():
            if LIBRARY in report.facts:
                hosts.setdefault((report.facts[LIBRARY], report.facts.get(VERSION, "unknown")), set()).add(host_of(gpu))
    return tuple(NcclLibrary(*key, tuple(sorted(own))) for key, own in sorted(hosts.items()))


def _collectives(inquiry: Inquiry, reading: Reading, objection: str | None) -> Iterator[CollectiveResult]:
    """A measure that was finished before the trial failed keeps its rate, but is no pass."""
    state, settings = reading.state, reading.settings
    for collective in settings.collectives:
        for size in settings.sizes_bytes:
            rate, reason = reading.rates.get((collective, size)), None
            floor = inquiry.speed.floor(reading, (collective, size))
            healthy = inquiry.speed.healthy(reading, (collective, size))
            status: Status = "Pass"
            if not reading.has_run:
                status, reason = (
                    "Skip" if state.is_waived else "Not Run",
                    state.failure.detail if state.failure else None,
                )
            elif reading.symptom or (objection and floor and rate is not None and rate < floor):
                status, reason = "Fail", objection
            yield CollectiveResult(
                collective,
                reading.pool.path,
                reading.members,
                moved_bytes(collective, size, len(reading.members)),
                None if rate is None else round(rate, 3),
                reading.transport,
                status,
                reading.purpose,
                reading.pool.name if reading.pool.ends else None,
                healthy and round(healthy, 3),
                reason,
            )


def _rail_rates(inquiry: Inquiry, pairs: PairFindings) -> Iterator[RailRate]:
    by_gpu = grouped(((gpu, each) for each in pairs.readings for gpu in each.members), lambda end: end[0])
    whole_rail = pairs.bad_throughout(inquiry.broken_gpus)
    bad = pairs.blamed.keys() | inquiry.without_gpudirect
    for gpu, end in pairs.pool.ends.items():
        own = [each for _, each in by_gpu.get(gpu, [])]
        fair = [each for each in own if bad.isdisjoint(set(each.members) - {gpu})] or own
        measure = next((measure for each in fair for measure in each.rates if measure[0] == "sendrecv"), None)
        rates = [each.rates[measure] for each in fair if measure and measure in each.rates]
        healthy = inquiry.speed.healthy(fair[0], measure) if measure else None
        blame = pairs.blamed.get(gpu) or whole_rail
        has_failed = blame is not None and blame.share is None
        status: Status = "Fail" if has_failed else "Pass" if gpu in pairs.working else "Not Run"
        rate = round(statistics.median(rates), 3) if rates else None
        is_slow = not has_failed and (blame is not None or gpu in inquiry.without_gpudirect)
        yield RailRate(
            end.host, pairs.pool.name, end.port.adapter, rate, healthy and round(healthy, 3), status, is_slow
        )


def judgement(inquiry: Inquiry) -> Judgement:
    objections, culprits, libraries = _objections(inquiry), Culprits(inquiry).all(), _libraries(inquiry)
    findings = [
        *_path_findings(inquiry),
        *_speed_findings(inquiry, {place for each in culprits for place in each.where}),
    ]
    if len(versions := grouped(libraries, lambda each: each.version)) > 1:
        spread = (f"{name} on {fold(host for each in own for host in each.hosts)}" for name, own in versions.items())
        findings.append(finding("nccl-differs", f"NCCL differs between hosts: {'; '.join(spread)}."))
    ran = {each.pool.path for each in inquiry.readings if each.purpose == "whole"}
    collectives = (
        each for one in inquiry.all_readings for each in _collectives(inquiry, one, objections.get(one.state.id))
    )
    return Judgement(
        objections,
        culprits,
        findings,
        explains_failures=any(each.finding.severity == "error" for each in culprits),
        not_exercised=[f"NCCL over {name}" for path, name in _PATH_NAMES.items() if path not in ran],
        measurements={
            "collectives": tuple(collectives),
            "rail_rates": tuple(each for pairs in inquiry.pairs_on("rails") for each in _rail_rates(inquiry, pairs)),
            "nccl_libraries": libraries,
        },
    )
