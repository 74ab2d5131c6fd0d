"""What `mndiag inventory` found, with hosts that are alike on one line."""

from collections import Counter

from mndiag.inventory.grouping import grouped
from mndiag.inventory.skus import sku_name
from mndiag.reports import dcgmi
from mndiag.request.names import fold
from mndiag.result.records import GpuResult, HostResult, Result


def _summary(host: HostResult, gpus: list[GpuResult]) -> tuple[str, str]:
    kinds = ", ".join(f"{count} x {sku_name(sku)}" for sku, count in Counter(gpu.sku for gpu in gpus).items())
    cuda = f"{host.cuda_version // 1000}.{host.cuda_version % 1000 // 10}" if host.cuda_version else "unknown"
    software = f"driver {host.driver_version or 'unknown'}, CUDA {cuda}, Open MPI {host.mpi_version or 'unknown'}"
    return f"{kinds or 'no GPU'}; {software}", ", ".join(sorted({gpu.domain for gpu in gpus if gpu.domain}))


def render_hosts(result: Result) -> list[str]:
    lines = []
    for (contents, domains), alike in grouped(dcgmi.hosts_with_gpus(result), lambda each: _summary(*each)).items():
        lines += [fold(host.name for host, _ in alike), f"  {contents}", *[f"  {domains}"] * bool(domains)]
    return lines
