"""Every reason not to launch, found in one pass."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from mndiag.findings import Finding, counted, finding, quoted, suggestion
from mndiag.inventory.records import Gpu, Inventory
from mndiag.inventory.skus import ELIGIBLE, sku_name
from mndiag.request.names import fold, host_of, listed
from mndiag_workloads.testcases import BUFFERS_PER_GPU, MIB

# For the context, the kernels and rounding to the allocation granule.
_HEADROOM_MIB = 1024
_ZERO_UUID = "00000000-0000-0000-0000-000000000000"

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _ids(gpus: Iterable[Gpu]) -> list[str]:
    return [gpu.id for gpu in gpus]


def _hosts(gpus: Iterable[Gpu]) -> list[str]:
    return list(dict.fromkeys(gpu.host for gpu in gpus))


def _per_host(code: str, problems: Iterable[tuple[str, str | None]]) -> Iterator[Finding]:
    """One finding for all the hosts that have the same problem."""
    for problem, entries in grouped(problems, lambda entry: entry[1]).items():
        if problem is not None:
            hosts = [host for host, _ in entries]
            yield finding(code, f"{fold(hosts)}: {problem}.", hosts)


def _drivers(inventory: Inventory) -> Iterator[Finding]:
    yield from _per_host("probe-failed", ((host, report.error) for host, report in inventory.reports.items()))
    drivers = {host: report.driver for host, report in inventory.reports.items() if report.error is None}
    empty = (host for host, driver in drivers.items() if not driver.gpus)
    yield from _per_host(
        "no-gpus", ((host, f"no NVIDIA GPU was found ({drivers[host].error or 'NVML lists none'})") for host in empty)
    )
    old, unsuited = [], []
    for host in inventory.active_hosts:
        driver = drivers[host]
        major, minor = divmod((driver.cuda_version or 0) // 10, 100)
        if driver.cuda_version is not None and major < 12:
            old.append((host, f"driver {driver.version} offers CUDA {major}.{minor}, and 12.0 is the least"))
        elif driver.bindings_major is None:
            unsuited.append(
                (host, f"cuda-python's bindings are not installed; the driver is for CUDA {major or 'unknown'}")
            )
        elif driver.cuda_version is not None and driver.bindings_major > major:
            unsuited.append((host, f"the bindings are for CUDA {driver.bindings_major}, the driver for CUDA {major}"))
    yield from _per_host("old-driver", old)
    yield from _per_host("cuda-bindings", unsuited)


def _mpi(inventory: Inventory) -> Iterator[Finding]:
    found = {host: inventory.reports[host].mpi for host in inventory.active_hosts}
    yield from _per_host("mpi-unusable", ((host, mpi.error) for host, mpi in found.items()))
    versions = grouped((host for host, mpi in found.items() if mpi.error is None), lambda host: found[host].version)
    if len(versions) > 1:
        spread = "; ".join(f"{version} on {fold(hosts)}" for version, hosts in versions.items())
        yield finding("mpi-unusable", f"Open MPI differs between hosts: {spread}.", _minority(versions.values()))


def _minority(groups: Iterable[list[str]]) -> list[str]:
    """The hosts outside the largest group, or all if there is no largest."""
    largest, second, *rest = ranked = sorted(groups, key=len, reverse=True)
    odd = ranked if len(largest) == len(second) else [second, *rest]
    return list(dict.fromkeys(host_of(place) for group in odd for place in group))


def _skus(inventory: Inventory) -> Iterator[Finding]:
    by_sku = grouped(inventory.active, lambda gpu: gpu.report.sku)
    if len(by_sku) > 1:
        spread = "; ".join(f"{sku_name(sku)} on {fold(_hosts(gpus))}" for sku, gpus in by_sku.items())
        yield finding("mixed-skus", f"The GPUs are not of one SKU: {spread}.", _minority(map(_ids, by_sku.values())))
        return
    eligible = (*ELIGIBLE, *inventory.request.skus)
    for sku, gpus in by_sku.items():
        if sku not in eligible:
            names = ", ".join(map(sku_name, eligible))
            message = f"{fold(_hosts(gpus))}: PCI device ID {sku_name(sku)} is not among the eligible {names}."
            yield finding("unsupported-sku", message, _hosts(gpus))


def _gpus(inventory: Inventory) -> Iterator[Finding]:
    for gpu in inventory.included:
        if gpu.report.lost is not None:
            yield finding("gpu-lost", f"{gpu.id} is off the bus or does not answer: {gpu.report.lost}.", [gpu.id])
    for uuid, gpus in grouped(inventory.active, lambda gpu: gpu.report.uuid).items():
        if uuid is None:
            yield finding("missing-uuid", f"NVML gives no UUID for {listed(_ids(gpus))}.", _ids(gpus))
        elif len(gpus) > 1:
            yield finding("duplicate-uuid", f"{listed(_ids(gpus))} have the same UUID, {uuid}.", _ids(gpus))
    if sliced := _ids(gpu for gpu in inventory.active if gpu.report.mig):
        yield finding("mig-enabled", f"MIG is enabled on {listed(sliced)}, which rules out NVLink peers.", sliced)
    busy = [(process, gpu) for gpu in inventory.active for process in gpu.report.processes or ()]
    for (_, process), uses in grouped(busy, lambda use: (use[1].host, use[0])).items():
        ids = _ids(gpu for _, gpu in uses)
        yield finding("gpu-busy", f"{listed(ids)}: in use by {process}.", ids)


def _fabric(inventory: Inventory) -> Iterator[Finding]:
    if inventory.handles != "fabric":
        return
    shut = (host for host in inventory.active_hosts if not inventory.reports[host].driver.imex_channels)
    yield from _per_host("no-imex-channel", ((host, "this user can open no IMEX channel") for host in shut))
    domains: dict[str, list[Gpu]] = defaultdict(list)
    for gpu in inventory.active:
        if (fabric := gpu.report.fabric) is not None and fabric.cluster_uuid != _ZERO_UUID:
            domains[f"cluster {fabric.cluster_uuid} clique {fabric.clique_id}"].append(gpu)
    if len(domains) > 1:
        spread = "; ".join(f"{fold(_hosts(gpus))} in {domain}" for domain, gpus in domains.items())
        message = f"The hosts are in {len(domains)} NVLink domains: {spread}."
        yield finding("several-domains", message, _minority(map(_ids, domains.values())))


def _buffers(inventory: Inventory) -> Iterator[Finding]:
    size_mib = inventory.request.parameters.size_mib
    needed_mib = size_mib * BUFFERS_PER_GPU + _HEADROOM_MIB
    # A busy GPU is reported as busy; what its user leaves free says nothing about the buffer.
    free_mib = {
        gpu.id: gpu.report.free_bytes // MIB
        for gpu in inventory.active
        if gpu.report.free_bytes is not None and not gpu.report.processes
    }
    if short := [name for name, free in free_mib.items() if free < needed_mib]:
        least = min(short, key=free_mib.__getitem__)
        most_mib = max(free_mib[least] - _HEADROOM_MIB, 0) // BUFFERS_PER_GPU
        yield finding(
            "buffer-too-large",
            f"bufferSize={size_mib} needs {needed_mib} MiB on each GPU, for two buffers and a context, "
            f"but {least} has {free_mib[least]} MiB free. At most bufferSize={most_mib} fits.",
            short,
        )


def _selection(inventory: Inventory) -> Iterator[Finding]:
    """What can only be judged once every host has shown its GPUs."""
    request, count = inventory.request, len(inventory.active)
    for option, names in (("--exclude", request.exclude), ("--focus", request.focus)):
        candidates = list(inventory.gpus.values()) if option == "--exclude" else inventory.included
        for name in names:
            if not any(gpu.is_named_by((name,)) for gpu in candidates):
                hint = suggestion(name, [*_ids(candidates), *request.hosts])
                yield finding("unknown-gpu", f"{option} {quoted(name)} names no host or GPU of this run.{hint}")
    if left_out := [name for name, gpu in inventory.gpus.items() if gpu.is_named_by(request.exclude)]:
        yield finding("gpu-excluded", f"Left out by --exclude, and not tested: {listed(left_out)}.", left_out)
    if request.parameters.all_pairs and len(inventory.included) < 2:
        yield finding("too-few-gpus", f"All-pairs mode needs two GPUs, and there is {counted(count, 'GPU')}.")
    # A GPU off the bus is a Fail, not grounds for a refusal, so it counts here.
    target, total = request.parameters.target_pairs or 0, len(inventory.included)
    if target > total * (total - 1):
        have = f"{counted(total, 'GPU')} make only {total * (total - 1)} directed pairs"
        yield finding("too-many-pairs", f"targetNumPairs is {target}, but {have}.")


def preflight(inventory: Inventory) -> list[Finding]:
    checks = [_drivers, _skus, _gpus, _mpi, _fabric, _buffers]
    reports = inventory.reports
    if len(reports) == len(inventory.request.hosts) and all(report.driver.gpus for report in reports.values()):
        checks.append(_selection)
    return [each for check in checks for each in check(inventory)]
