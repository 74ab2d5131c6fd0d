"""Whether the testcases' buffers fit into each GPU's free memory."""

import bisect
import math
from collections.abc import Iterator

from mndiag.findings import Finding, finding
from mndiag.inventory.records import Inventory
from mndiag_workloads.testcases import BY_NAME, MIB, buffers_per_gpu

# For the context, the kernels and rounding to the allocation granule.
_HEADROOM_MIB = 1024
# Driver 580 has no smaller page for multicast.
_MULTICAST_PAGE_MIB = 512


def _free_mib(inventory: Inventory) -> dict[str, int]:
    """A busy GPU is left out. It is reported as busy, and what its user leaves free says nothing about the buffer."""
    return {
        gpu.id: gpu.report.free_bytes // MIB
        for gpu in inventory.active
        if gpu.report.free_bytes is not None and not gpu.report.processes
    }


def check_memory(inventory: Inventory) -> Iterator[Finding]:
    free_mib = _free_mib(inventory)
    if inventory.request.has_copies:
        yield from _check_buffers(inventory, free_mib)
    for each in inventory.request.diagnostics:
        needed = each.needs.memory_mib + _HEADROOM_MIB
        if short := [gpu for gpu, free in free_mib.items() if free < needed]:
            message = f"{each.name} needs {needed} MiB on each GPU, but {short[0]} has {free_mib[short[0]]} MiB free."
            yield finding("buffer-too-large", message, short, f"Free some GPU memory, or ask less of {each.name}.")


def _check_buffers(inventory: Inventory, free_mib: dict[str, int]) -> Iterator[Finding]:
    parameters, gpu_count = inventory.request.parameters, len(inventory.active)
    buffers = buffers_per_gpu(parameters.testcases, gpu_count)
    plain = buffers_per_gpu([name for name in parameters.testcases if BY_NAME[name].engine != "multicast"], gpu_count)

    def needed_mib(size_mib: int) -> int:
        multicast_mib = math.ceil(size_mib / _MULTICAST_PAGE_MIB) * _MULTICAST_PAGE_MIB
        return plain * size_mib + (buffers - plain) * multicast_mib + _HEADROOM_MIB

    short = [name for name, free in free_mib.items() if free < needed_mib(parameters.size_mib)]
    if not short:
        return
    least = min(short, key=free_mib.__getitem__)
    most_mib = bisect.bisect_right(range(1, free_mib[least]), free_mib[least], key=needed_mib)
    message = (
        f"bufferSize={parameters.size_mib} needs {needed_mib(parameters.size_mib)} MiB on each GPU, "
        f"for {buffers} buffers and a context, but {least} has {free_mib[least]} MiB free."
    )
    if buffers > plain:
        message += f" A multicast buffer is rounded up to a multiple of {_MULTICAST_PAGE_MIB} MiB."
    if most_mib:
        yield finding("buffer-too-large", f"{message} At most bufferSize={most_mib} fits.", short)
    else:
        remedy = "Free some GPU memory, or choose testcases that need fewer buffers."
        yield finding("buffer-too-large", f"{message} No bufferSize fits.", short, remedy)
