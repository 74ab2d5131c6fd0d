"""What dcgmi's table and JSON share: numbered hosts, and a short list of errors."""

from typing import NamedTuple

from mndiag.findings import Exit, Finding, statuses
from mndiag.request.names import host_of
from mndiag.result.records import GpuResult, HostResult, Result

TEST_NAME = "MNNVBANDWIDTH"
MOST_ERRORS = 32
_MOST_CHARACTERS = 511


class Error(NamedTuple):
    # Empty for an error of the whole run; both ends of a failed pair; else the one GPU.
    gpus: tuple[str, ...]
    text: str
    # Set on the entry that stands for those left out.
    omitted: int = 0


def is_all_pairs(result: Result) -> bool:
    return bool(result.request and result.request["parameters"]["all_pairs"])


def is_inventory(result: Result) -> bool:
    return bool(result.request and result.request["inventory_only"])


def gpu_name(gpu: str) -> str:
    return gpu.replace("/", " GPU ")


def gpu_index(gpu: GpuResult) -> int:
    return int(gpu.id.rpartition("/")[2])


def hosts_with_gpus(result: Result) -> list[tuple[HostResult, list[GpuResult]]]:
    """A host's place in this list is its `host_id`."""
    hosts = sorted(result.hosts, key=lambda host: host.name) if is_all_pairs(result) else result.hosts
    gpus: dict[str, list[GpuResult]] = {host.name: [] for host in hosts}
    for gpu in result.gpus:
        gpus[host_of(gpu.id)].append(gpu)
    return [(host, gpus[host.name]) for host in hosts]


def halting_findings(result: Result) -> list[Finding]:
    return [each for each in result.findings if statuses([each]) - {Exit.FAIL, Exit.FILE}]


def errors(result: Result) -> list[Error]:
    """Failed pairs, and whatever else fails the run. Diagnoses of those pairs are not repeated."""
    pairs = [each for each in result.findings if each.code == "transfer-failed"]
    covered = {place for each in pairs for gpu in each.where for place in (gpu, host_of(gpu))}
    gpus = {gpu.id for gpu in result.gpus if gpu.status == "Fail"}
    found = [
        Error(each.where if len(each.where) == 1 and each.where[0] in gpus else (), each.message)
        for each in result.findings
        if statuses([each]) == {Exit.FAIL}
        and each.code != "transfer-failed"
        and not (each.where and covered.issuperset(each.where))
    ]
    found += [Error(each.where, each.message) for each in pairs]
    if len(found) > MOST_ERRORS:
        omitted = len(found) - (MOST_ERRORS - 1)
        found[MOST_ERRORS - 1 :] = [
            Error((), f"{omitted} additional GPU pair failures omitted; see stderr log", omitted)
        ]
    return found


def clipped(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[: _MOST_CHARACTERS - 3]}..."
