"""From a journal to a Result. `decide` is the one place where a pass is decided."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from mndiag import __version__
from mndiag.findings import Exit, Finding, counted, finding, halts, statuses
from mndiag.inventory.fabric import domain_of
from mndiag.inventory.leaving_out import left_out_note
from mndiag.inventory.records import Inventory
from mndiag.journal.evidence import Evidence
from mndiag.journal.history import History, cell
from mndiag.request.names import host_of, listed
from mndiag.request.records import Request
from mndiag.request.undecodable import escaped, escaped_finding
from mndiag.result import culprits as blame
from mndiag.result.acceptance import acceptance_findings, held_to
from mndiag.result.analysis import Analysis
from mndiag.result.health import read_health
from mndiag.result.incidents import incident_findings, unusable_gpus
from mndiag.result.records import BaselineResult, Culprit, GpuResult, HostResult, Pairs, Result, Status, Verdict
from mndiag.result.soak import SoakReading
from mndiag.result.transfers import Tally
from mndiag_workloads.testcases import BY_NAME

_SEVERITIES = ("error", "warning", "note")


def decide(
    findings: Sequence[Finding], pairs: Pairs, waived_pairs: int = 0, inventory_only: bool = False
) -> tuple[Verdict, Exit, bool]:
    """The verdict, the exit status, and whether the run is complete."""
    forced, complete = statuses(findings), not halts(findings)
    verdict: Verdict
    if Exit.FAIL in forced or pairs.failed:
        verdict, status = "Fail", Exit.FAIL
    elif not complete or pairs.untested > waived_pairs:
        verdict, status, complete = "Error", Exit.LAUNCH if complete else Exit.PASS, False
    elif pairs.passed or inventory_only:
        verdict, status = "Pass", Exit.PASS
    else:
        verdict, status = "Skip", Exit.SKIP
    return verdict, min(forced | {status}, key=list(Exit).index), complete


def show_request(request: Request) -> dict[str, Any]:
    shown: dict[str, Any] = msgspec.to_builtins(msgspec.structs.asdict(request))
    del shown["reach_options"]
    shown["transport"] = request.transport and request.transport.name
    return shown | {"deadline_s": request.deadline_s, "baseline": request.baseline and request.baseline.run_dir}


def _speed_findings(analysis: Analysis) -> Iterator[Finding]:
    speed = analysis.speed
    if speed.impossible:
        fastest = max(attempt.gb_per_s or 0 for attempt in speed.impossible)
        gpus = dict.fromkeys(gpu for attempt in speed.impossible for gpu in attempt.copy.ends)
        seen = f"{counted(len(speed.impossible), 'transfer')} measured up to {fastest:.0f} GB/s"
        yield finding("impossible-rate", f"{seen}, but the links carry {speed.link_gb_per_s:.0f}.", gpus)
    if undecided := dict.fromkeys(each.scope.gpu for each in analysis.undecided):
        yield finding(
            "too-noisy",
            f"Rates vary by {100 * speed.noise:.1f}% from one measurement to the next. The speed of "
            f"{counted(len(undecided), 'GPU')} could not be judged at a margin of {speed.percent:g}%.",
        )
    surely_slow = max(speed.margin, 6 * speed.noise)
    recovered = {
        cell(each.copy)
        for each in (() if speed.reference.is_flat else speed.readings)
        if speed.reference.deficit(each) > surely_slow and not (each.alone or speed.is_outlier(each.copy))
    }
    if recovered:
        yield finding(
            "slow-together",
            f"{counted(len(recovered), 'cell')} measured slow at first, but not when measured again alone.",
        )


def _baseline_findings(inventory: Inventory) -> Iterator[Finding]:
    if (baseline := inventory.request.baseline) is None:
        return
    now = {name: gpu.report.uuid for name, gpu in inventory.gpus.items()}
    if swapped := [name for name, uuid in baseline.uuids.items() if now.get(name) not in (None, uuid)]:
        yield finding("gpu-replaced", f"Replaced since the baseline: {listed(swapped)}.", swapped)
    if gone := [name for name in baseline.uuids if name not in now and host_of(name) in inventory.reports]:
        yield finding("gpu-gone", f"In the baseline, but not there now: {listed(gone)}.", gone)


def _coverage_findings(inventory: Inventory, tally: Tally, abandoned: dict[str, str]) -> Iterator[Finding]:
    for gpu, reason in abandoned.items():
        if left := sum(gpu in pair and status == "Not Run" for pair, status in tally.pair_statuses.items()):
            yield finding("untested", f"{counted(left, 'pair')} of {gpu} went untested: {reason}.", [gpu])
    paired = {gpu for pair in tally.pair_statuses for gpu in pair}
    if paired and (idle := [gpu.id for gpu in inventory.active if gpu.id not in paired]):
        yield finding("untested", f"No planned pair includes {listed(idle)}.", idle, "Test them with --gpuPairs all.")


def _not_exercised(inventory: Inventory, tally: Tally) -> Iterator[str]:
    """The paths that even a pass says nothing about."""
    passed = [each for each in tally.transfers if each.status == "Pass"]
    ran = [BY_NAME[name] for name in {each.testcase for each in passed}]
    count = len(inventory.active)
    soaked = bool(inventory.request.parameters.soak_s)
    if passed and not soaked and (left := count * (count - 1) - len({(each.executor, each.peer) for each in passed})):
        yield f"{left:,} of the {count * (count - 1):,} directed pairs"
    paths = {
        "links between hosts": any(host_of(each.source) != host_of(each.destination) for each in passed),
        "copy engines": any(each.engine == "ce" for each in ran),
        "kernel copies": any(each.engine == "sm" for each in ran),
        "reads": any(each.direction == "read" for each in ran),
        "writes": any(each.direction == "write" for each in ran),
        "multicast": any(each.engine == "multicast" for each in ran),
        "shared links": any(each.shape != "pair" for each in ran),
        "several pairs at once": not soaked or count > 2,
        "latency": any(each.engine == "latency" for each in ran),
        "judging speed": inventory.request.measures_speed and (soaked or any(each.is_judged for each in ran)),
    }
    yield from (path for path, exercised in paths.items() if not exercised)


def _culprits(analysis: Analysis, soak: SoakReading) -> tuple[list[Culprit], list[Finding]]:
    history, inventory, evidence = analysis.history, analysis.history.inventory(), analysis.evidence
    found = [blame.describe(each, evidence, analysis.speed) for each in (*analysis.failures, *analysis.slowness)]
    if not analysis.is_scattered:
        # What failed now and then in the matrix is accounted for, if the soak has shown that it needs load.
        found = [each for each in found if each.certain or analysis.overloads.convicted.isdisjoint(each.where)]
        found += analysis.overloads.culprits()
    found += soak.culprits(analysis.speed.slow_gpus)
    broken = [*blame.lost_gpus(history.findings), *unusable_gpus(evidence, analysis.abandoned)]
    convicted = analysis.convicted | {each.where[0] for each in broken if each.certain}
    from_health, findings = read_health(history, inventory, convicted)
    found = [replace(each, finding=held_to(history.request, each.finding)) for each in found + broken + from_health]
    return [blame.with_directions(each, inventory) for each in blame.merge(found, inventory)], findings


def ending_findings(history: History) -> Iterator[Finding]:
    if history.ended is None:
        yield finding("interrupted", "The journal has no ending: the head was killed, or is still running.")


def by_severity(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda each: _SEVERITIES.index(each.severity)))


def outline(
    history: History, run_dir: str | None, verdict: Verdict, status: Exit, tested: Mapping[str, Status]
) -> Result:
    """The request and the inventory, with the statuses of the GPUs that were `tested`."""
    request, inventory, earlier = history.request, history.inventory(), history.request.baseline
    gpu_statuses: dict[str, Status] = dict.fromkeys(inventory.gpus, "Skip")
    gpu_statuses |= {gpu.id: "Skip" if verdict == "Skip" else "Not Run" for gpu in inventory.included}
    gpu_statuses |= tested
    return Result(
        version=history.opened.version,
        simulated=request.simulate is not None,
        same_gpu=request.same_gpu is not None,
        run_dir=run_dir and escaped(run_dir),
        started=history.opened.started,
        seconds=history.ended.seconds if history.ended else None,
        request=show_request(request),
        status=verdict,
        exit_status=int(status),
        hosts=tuple(
            HostResult(host, report.driver.version, report.driver.cuda_version, report.mpi.version)
            for host, report in inventory.reports.items()
        ),
        gpus=tuple(
            GpuResult(
                **msgspec.structs.asdict(blame.part(gpu)),
                sku=gpu.report.sku,
                domain=domain_of(gpu) or None,
                status=gpu_statuses[gpu.id],
            )
            for gpu in inventory.gpus.values()
        ),
        baseline=BaselineResult(earlier.run_dir, earlier.healthy_gb_per_s, earlier.gpu_gb_per_s) if earlier else None,
    )


def judge(history: History, run_dir: str | None) -> Result:
    request, inventory, evidence = history.request, history.inventory(), Evidence(history)
    analysis = Analysis(evidence)
    speed, abandoned = analysis.speed, analysis.abandoned
    left_out = history.left_out_gpus()
    tally = Tally(evidence, speed, dict.fromkeys(left_out, "its host was left out") | abandoned)
    soak = SoakReading(history, speed.healthy)
    culprits, health = _culprits(analysis, soak)
    findings = [
        *(each for each in history.findings if each.code != "gpu-lost"),
        *(each.finding for each in culprits),
        *(
            each
            for each in incident_findings(evidence, abandoned)
            if not (each.code == "intermittent" and analysis.is_scattered)
        ),
        *_speed_findings(analysis),
        *soak.noise_findings(),
        # A host that was lost could not be read again, and that needs no second report.
        *(each for each in health if not (each.code == "unknown" and history.left_out.issuperset(each.where))),
        *_baseline_findings(inventory),
        *_coverage_findings(inventory, tally, abandoned),
        *ending_findings(history),
    ]
    after = history.after if history.launches and not halts(findings) else None
    findings += acceptance_findings(Inventory(request, history.before, history.left_out), after)
    # The hosts that remained may have been tested in full, though the run as a whole is incomplete.
    cut_off = sum(state == "Not Run" and not left_out.isdisjoint(pair) for pair, state in tally.pair_statuses.items())
    *_, rest_is_complete = decide(findings, tally.pairs, tally.waived_pairs + cut_off)
    if history.left_out:
        findings += [*history.left_out_findings, left_out_note(history.left_out)]
    if not history.planned and not statuses(findings) and not request.inventory_only:
        reason = request.reason_to_skip or f"There is no pair to test among {counted(len(inventory.active), 'GPU')}."
        findings.append(finding("nothing-to-test", reason))
    findings = [held_to(request, each) for each in (*findings, *tally.findings())]
    findings += list(soak.shortfall(findings))
    verdict, status, complete = decide(findings, tally.pairs, tally.waived_pairs, request.inventory_only)

    gpu_statuses = tally.gpu_statuses(rest_is_complete if history.left_out else complete)
    gpu_statuses |= {gpu: "Not Run" for gpu in left_out if gpu_statuses.get(gpu) != "Fail"}
    gpu_statuses |= {
        each.where[0]: "Fail" for each in culprits if each.kind == "gpu" and each.finding.severity == "error"
    }
    drain, suspect_hosts = blame.hosts_to_drain(culprits)
    return replace(
        outline(history, run_dir, verdict, status, gpu_statuses),
        complete=complete,
        launches=len(history.launches),
        pairs=tally.pairs,
        healthy_gb_per_s={testcase: round(rate, 2) for testcase, rate in speed.healthy.items()},
        transfers=tally.transfers,
        totals=tally.totals,
        confirmations=tally.confirmations,
        not_exercised=tuple(_not_exercised(inventory, tally)),
        findings=by_severity(findings),
        culprits=tuple(culprits),
        drain=drain,
        suspect_hosts=suspect_hosts,
        soak=soak.result(),
    )


def without_run(findings: Sequence[Finding], simulated: bool, request: Request | None = None) -> Result:
    """For a refused request; and for a dry run or staging, which have no verdict but are no error."""
    _, status, _ = decide(findings, Pairs())
    return Result(
        version=__version__,
        simulated=simulated,
        request=show_request(request) if request else None,
        status="Error" if halts(findings) else "Skip",
        exit_status=int(status if halts(findings) else Exit.PASS),
        findings=tuple(map(escaped_finding, findings)),
    )
