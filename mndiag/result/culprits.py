"""Explanations put into words: what is wrong, where, on what evidence, and what to do next."""

import statistics
from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec.structs import replace

from mndiag.findings import Finding, counted, finding
from mndiag.inventory.records import Gpu, Inventory
from mndiag.journal.evidence import Evidence
from mndiag.journal.history import cell, unordered
from mndiag.request.names import fold, host_of
from mndiag.request.parameters import NVLOOM, Parameters
from mndiag.request.undecodable import shell_word
from mndiag.result.localise import Explanation
from mndiag.result.records import Culprit, Part
from mndiag.result.speed import Speed
from mndiag_workloads.testcases import MIB, SUITES

SLOWNESS = ("slow", "sag")
_CODES = {"gpu": "bad-gpu", "host": "bad-host", "pair": "bad-pair", "partition": "partition", "fabric": "bad-fabric"}
_VERBS = {
    "error": "failed",
    "import": "could not share memory",
    "corruption": "delivered wrong data",
    "slowness": "were slow",
}
_DECIDING_TESTS = {
    "gpu": "It may be the GPU or these pairs. To decide, run again with more hosts that are known to be good.",
    "host": "It may be either side. To decide, run again with a third host that is known to be good.",
    "pair": "It may be either GPU or their path. To decide, run --gpuPairs all with a known-good host added.",
    "partition": "To decide which are at fault, run again with two more hosts that are known to be good.",
    "fabric": "To decide, run each host alone, then with hosts that are known to be good.",
}
_IMEX_REMEDY = "Check IMEX there first: nvidia-imex-ctl -N, the daemon's log, and /etc/nvidia-imex/nodes_config.cfg."


def _side(found: Explanation, evidence: Evidence, speed: Speed) -> Literal["sending", "receiving"] | None:
    """Only if the other direction has been seen to work."""
    gpu = found.where[0]
    sends = {copy.source == gpu for copy in found.copies}
    if found.kind != "gpu" or len(sends) > 1:
        return None
    if found.symptom == "slowness":
        good = [each.copy for each in speed.measurements if not speed.is_outlier(each.copy)]
    else:
        good = [each.copy for each in evidence.passes()]
    if {copy.source == gpu for copy in good if gpu in copy.ends} != {not each for each in sends}:
        return None
    return "sending" if sends.pop() else "receiving"


def _subject(found: Explanation, side: str | None) -> str:
    pairs = len({unordered(copy) for copy in found.copies})
    match found.kind:
        case "gpu":
            way = {"sending": "from", "receiving": "to"}.get(side or "", "with")
            return f"Transfers {way} {found.where[0]}, over {counted(pairs, 'partner')},"
        case "pair":
            return f"Transfers between {found.where[0]} and {found.where[1]}"
        case "host" if len(found.where) == 1:
            return f"Transfers with the GPUs of {found.where[0]}, over {counted(pairs, 'pair')},"
        case "host":
            return f"All transfers between {' and '.join(found.where)}"
        case "partition":
            return f"Transfers between the groups {' | '.join(map(fold, found.groups))}"
    return f"Transfers all over {fold(found.where)}, in {counted(pairs, 'pair')},"


def _particulars(found: Explanation, evidence: Evidence, speed: Speed) -> str:
    if found.symptom != "slowness":
        failures = (evidence.settled[copy.id].failure for copy in found.copies)
        errors = Counter(f"{each.error} at {each.step}" for each in failures if each)
        return ", ".join(f"{error} ({counted(count, 'time')})" for error, count in errors.most_common(3))
    ratios = {copy: speed.best[cell(copy)] / speed.healthy[copy.testcase] for copy in found.copies}
    median = statistics.median_low(ratios.values())
    typical = next(copy for copy, ratio in ratios.items() if ratio == median)
    words = f"{speed.best[cell(typical)]:.0f} GB/s"
    if speed.is_outlier(typical):
        words += f", {100 * (1 - median):.1f}% under the healthy {speed.healthy[typical.testcase]:.0f}"
    if short := next(filter(speed.falls_short, (typical, *found.copies)), None):
        words += f"; that is below {speed.limit(short).reason}"
    return words


def describe(found: Explanation, evidence: Evidence, speed: Speed) -> Culprit:
    side = _side(found, evidence, speed)
    often = " now and then" if found.intermittent else ""
    message = f"{_subject(found, side)} {_VERBS[found.symptom]}{often}: {_particulars(found, evidence, speed)}."
    if found.kind == "pair" and found.certain:
        message += " Both work with other GPUs."
    remedies = [_IMEX_REMEDY] * (found.symptom == "import") + [_DECIDING_TESTS[found.kind]] * (not found.certain)
    if found.symptom == "slowness":
        fails = any(map(speed.falls_short, found.copies))
        remedy = " ".join(remedies) or (
            "Check the switch trays, and the links of all GPUs." if found.kind == "fabric" else None
        )
        said = finding("slow", message, found.where, remedy, "error" if fails else "warning")
    elif found.intermittent and not found.certain:
        said = finding("intermittent", message, found.where)
    else:
        said = finding(_CODES[found.kind], message, found.where, " ".join(remedies))
    return Culprit(found.kind, found.where, found.certain, said, side=side)


def lost_gpus(findings: Iterable[Finding]) -> list[Culprit]:
    return [Culprit("gpu", each.where, True, each) for each in findings if each.code == "gpu-lost"]


def merge(culprits: Iterable[Culprit]) -> list[Culprit]:
    """One culprit for one part: a GPU that is slow and has a bad link is that link."""
    ranked = sorted(
        culprits, key=lambda each: (each.finding.code in SLOWNESS, each.finding.severity != "error", not each.certain)
    )
    kept: list[Culprit] = []
    for culprit in ranked:
        for place, earlier in enumerate(kept):
            if earlier.where == culprit.where and (
                earlier.kind == culprit.kind != "link" or {earlier.kind, culprit.kind} == {"gpu", "link"}
            ):
                severity = "error" if culprit.finding.severity == "error" else earlier.finding.severity
                message = f"{earlier.finding.message} {culprit.finding.message}"
                said = replace(earlier.finding, severity=severity, message=message)
                kept[place] = replace(
                    earlier, finding=said, began_s=culprit.began_s if earlier.began_s is None else earlier.began_s
                )
                break
        else:
            kept.append(culprit)
    return sorted(kept, key=lambda each: (each.finding.severity != "error", not each.certain))


def part(gpu: Gpu) -> Part:
    report = gpu.report
    return Part(gpu.id, report.uuid, report.pci_bus_id, report.serial, report.tray, report.slot)


def _work(parameters: Parameters) -> list[str]:
    testcases = f"testcase={' '.join(parameters.testcases)}"
    if parameters.run == NVLOOM:
        suites = (name for name, suite in SUITES.items() if tuple(each.name for each in suite) == parameters.testcases)
        items = [next((f"suite={name}" for name in suites), testcases)]
        items += [f"buffer_size={parameters.size_mib * MIB}"] * (parameters.size_mib != 512)
        items += [f"time_to_run={parameters.soak_s}"] * bool(parameters.soak_s)
        return [word for item in items for word in ("-p", f"{NVLOOM}.{item}")]
    items = [f"bufferSize={parameters.size_mib}"] * (parameters.size_mib != (1 if parameters.all_pairs else 512))
    items += [testcases] * (not parameters.has_default_testcases)
    return ["--gpuPairs", "all"] * parameters.all_pairs + [
        word for item in items for word in ("-p", f"bandwidth.{item}")
    ]


def _acceptance(parameters: Parameters) -> list[str]:
    size = ["-p", f"bandwidth.bufferSize={parameters.size_mib}"] * (parameters.size_mib != 512)
    return ["--soak", str(parameters.soak_s), *size]


def _command(culprit: Culprit, inventory: Inventory) -> str:
    request, parameters = inventory.request, inventory.request.parameters
    users = request.users
    hosts = (
        ",".join(f"{users[host]}@{host}" if host in users else host for host in request.hosts)
        if users
        else fold(request.hosts)
    )
    words = ["mndiag", *["accept"] * (request.policy is not None)]
    words += [*["--hostList", hosts] * (not request.via_slurm), *request.reach_options]
    words += [word for name in request.exclude for word in ("--exclude", name)]
    if request.per_domain:
        words.append("--per-domain")
    if request.keep_going:
        words.append("--keep-going")
    words += _work(parameters) if request.policy is None else _acceptance(parameters)
    for option, value in (
        ("--min-bandwidth", request.min_gb_per_s),
        ("--max-deviation", request.max_deviation_percent),
        ("--baseline", request.baseline and request.baseline.run_dir),
    ):
        words += [option, str(value)] * (value is not None)
    if parameters.soak_s:
        return " ".join(map(shell_word, words))
    # Speed is judged against the other pairs, so they must run too.
    if culprit.kind in ("gpu", "pair", "host") and culprit.finding.code not in ("slow", "gpu-lost"):
        words += [word for place in culprit.where for word in ("--focus", place)]
    elif culprit.kind == "pair":
        words += ["-p", "bandwidth.targetNumPairs=-1"] * (not parameters.all_pairs and parameters.run != NVLOOM)
    return " ".join(map(shell_word, words))


def with_directions(culprit: Culprit, inventory: Inventory) -> Culprit:
    """Add how to find the part, and how to see the fault again."""
    named = [
        gpu
        for gpu in inventory.included
        if gpu.id in culprit.where or (culprit.kind == "host" and gpu.host in culprit.where)
    ]
    return replace(culprit, parts=tuple(map(part, named)), reproduce=_command(culprit, inventory))


def hosts_to_drain(culprits: list[Culprit]) -> tuple[str, str]:
    """Those with a part to pull, and those that are only under suspicion."""
    local = [each for each in culprits if each.kind in ("gpu", "host", "link", "pair")]
    sure = {host_of(place) for each in local if each.certain and each.kind != "pair" for place in each.where}
    maybe = {host_of(place) for each in local for place in each.where} - sure
    return fold(sure) if sure else "", fold(maybe) if maybe else ""
