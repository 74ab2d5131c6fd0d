"""Tell NCCL's set-up errors, which blame no hardware, from its other errors."""

import re
from collections.abc import Sequence

from mndiag_workloads.gpu.seam import GpuError
from mndiag_workloads.runners.nccl.library import not_set_up
from mndiag_workloads.runners.nccl.terms import TIMEOUT
from mndiag_workloads.wire import as_text

_CUDA_ERROR, _INVALID_ARGUMENT, _INVALID_USAGE = 1, 4, 5
_NAMES = {
    _CUDA_ERROR: "NCCL_CUDA_ERROR",
    2: "NCCL_SYSTEM_ERROR",
    3: "NCCL_INTERNAL_ERROR",
    _INVALID_ARGUMENT: "NCCL_INVALID_ARGUMENT",
    _INVALID_USAGE: "NCCL_INVALID_USAGE",
    6: "NCCL_REMOTE_ERROR",
    8: TIMEOUT,
}
_MOST_QUOTED = 240
NVLS_CURE = "Check the fabric manager and the switches, or leave nvls out of -p nccl.paths"
CUDA_CURE = "Check that this NCCL was built for the CUDA version of the host's driver, or for an older one"
BOOTSTRAP_CURE = "Check that the hosts can reach each other over TCP, or name an interface in NCCL_SOCKET_IFNAME"
_CURES = {
    r"available but not working": "Check the IMEX channel and `nvidia-imex-ctl -N`",
    r"Failed to bind NVLink SHARP": NVLS_CURE,
    r"Failed to initialize any NET plugin|network \S+ not found": "Install the plugin that NCCL_NET names, or unset it",
    r"ibv_(reg_mr|create_qp|create_cq).*(Cannot allocate memory|not permitted)": (
        "Raise the limit on locked memory: `ulimit -l` should say unlimited"
    ),
    r"ibv_reg_(dmabuf_)?mr": "Check `ulimit -l`, and that nvidia_peermem is loaded or the driver supports DMA-BUF",
    r"/dev/shm|creating shared memory": "Give the host or the container a larger /dev/shm",
    r"out of memory": "Free the GPU's memory, or lower -p nccl.sizes",
    r"no socket interface found": "Name an interface that is up in NCCL_SOCKET_IFNAME",
    r"driver version is insufficient": CUDA_CURE,
}


class NcclFailed(Exception):
    """NCCL reported an error."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


class SharedError(GpuError):
    """An error that another member's failure can cause."""


def explain(failed: NcclFailed, warnings: Sequence[str], doing: str, *, is_starting: bool) -> GpuError:
    """Turn NCCL's error into a failure. `warnings` are those in the trial's log."""
    name = _NAMES.get(failed.status, f"NCCL_ERROR_{failed.status}")
    # NCCL's own text is only its latest warning, which may be an after-effect or from an earlier trial.
    texts = [each[:_MOST_QUOTED] for each in warnings or [str(failed) or name]]
    for text in texts:
        for pattern, cure in _CURES.items():
            if re.search(pattern, text):
                return not_set_up(f"NCCL failed while {doing}: {text}", cure)
    cause = f"NCCL failed while {doing}: {texts[-1]}"
    if failed.status in (_INVALID_ARGUMENT, _INVALID_USAGE):
        return not_set_up(cause, "Check the host's NCCL_ variables, /etc/nccl.conf and ~/.nccl.conf")
    if not is_starting:
        return SharedError("trial", name, as_text(cause), sticky=True)
    if failed.status == _CUDA_ERROR:
        return not_set_up(cause, CUDA_CURE)
    # So far the ranks have only talked over TCP.
    error = not_set_up(cause, BOOTSTRAP_CURE)
    return SharedError(error.step, error.error, error.detail)
