"""One GPU that plays two, so that `mndiag selftest` can run the whole job on any machine with a GPU."""

from msgspec.structs import replace

from mndiag_workloads.host_report import HostReport


def as_two_gpus(report: HostReport, uuid: str) -> HostReport:
    """The host as if its GPUs 0 and 1 were both this GPU, each with half of the free memory.

    Other processes on the GPU are left out. A desktop's display is one, and no speed is judged here.
    """
    halves = tuple(
        replace(gpu, index=index, free_bytes=gpu.free_bytes and gpu.free_bytes // 2, processes=())
        for gpu in report.driver.gpus
        if gpu.uuid == uuid
        for index in (0, 1)
    )
    count = len(halves)
    return replace(report, driver=replace(report.driver, gpus=halves, gpus_on_bus=count, openable_gpus=count, denied=0))
