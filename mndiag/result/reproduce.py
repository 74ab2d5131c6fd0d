"""How to find a culprit in the rack, and the command that shows its fault again."""

from msgspec.structs import replace

from mndiag.inventory.records import Gpu, Inventory
from mndiag.request.names import fold
from mndiag.request.parameters import NVLOOM, Parameters
from mndiag.request.undecodable import shell_word
from mndiag.result.records import Culprit, Part
from mndiag_workloads.testcases import MIB, SUITES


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
