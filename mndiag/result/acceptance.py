"""What `mndiag accept` holds a rack to, beyond any other run."""

from collections.abc import Iterator

from msgspec.structs import replace

from mndiag.findings import Finding, finding
from mndiag.inventory.grouping import per_gpu, per_host
from mndiag.inventory.records import Gpu, Inventory
from mndiag.inventory.skus import SKUS, sku_name
from mndiag.request.names import cuda_name
from mndiag.request.policy import Policy
from mndiag.request.records import Request
from mndiag_workloads.host_report import HostReport

# Warnings and notes elsewhere.
_NOT_ACCEPTED = frozenset(
    {
        "slow", "sag", "link-down", "link-degrading", "memory-errors", "throttled", "xid", "fabric-unhealthy",
        "drivers-differ", "gpu-counts-differ", "split-rack", "slow-rack", "gpu-gone",
        "process-stuck", "waived", "untested", "gpu-excluded", "host-excluded",
    }
)  # fmt: skip


def held_to(request: Request, found: Finding) -> Finding:
    if request.policy is None or found.code not in _NOT_ACCEPTED or found.severity == "error":
        return found
    remedy = "Acceptance needs every stage, on every GPU." if found.severity == "note" else found.remedy
    return replace(found, severity="error", remedy=remedy)


def _numbers(version: str) -> list[int]:
    return [int(part) if part.isdecimal() else -1 for part in version.split(".")]


def _wrong_versions(policy: Policy, report: HostReport) -> str | None:
    versions = (
        ("the driver", policy.driver, report.driver.version),
        ("CUDA", policy.cuda, cuda_name(report.driver.cuda_version)),
        ("Open MPI", policy.open_mpi, report.mpi.version),
    )
    return "; ".join(
        f"{what} is {found or 'of unknown version'}, and the policy asks for {wanted}"
        for what, wanted, found in versions
        if wanted and _numbers(found or "")[: wanted.count(".") + 1] != _numbers(wanted)
    )


def _unread_links(gpu: Gpu) -> str | None:
    links = gpu.report.health.links
    known = any(link.active is not None for link in links) and any(link.counters for link in links)
    return None if known else "NVML does not show its links' states and errors, so a bad link would go unseen"


def acceptance_findings(inventory: Inventory, after: dict[str, HostReport] | None) -> Iterator[Finding]:
    """`after` holds the closing surveys, if the run got that far."""
    request = inventory.request
    if (policy := request.policy) is None:
        return
    hosts = inventory.active_hosts
    yield from per_host("wrong-version", hosts, lambda host: _wrong_versions(policy, inventory.reports[host]))
    unread = list(per_gpu("unknown", inventory, _unread_links))
    if after is not None:
        silent = [host for host in hosts if host not in after or after[host].error]
        unread += per_host("unknown", silent, lambda _: "its links could not be read again after the load")
    yield from (replace(each, severity="error") for each in unread)
    if request.min_gb_per_s is None and policy.min_gb_per_s is None:
        for sku in {gpu.report.sku for gpu in inventory.active}.difference(SKUS):
            yield finding("no-floor", f"No floor is known for {sku_name(sku)}: a rack slow all over would go unseen.")
