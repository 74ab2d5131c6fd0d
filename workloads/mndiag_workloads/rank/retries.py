"""Waiting for a fabric manager that is not ready to set up a multicast group."""

import time
from collections.abc import Callable

from mndiag_workloads.gpu.seam import GpuError

# Error 802. A fabric manager has been seen to give it for 7 s and then work.
_NOT_READY = "CUDA_ERROR_SYSTEM_NOT_READY"
# About a minute with the default step timeout.
_PATIENCES_TO_WAIT = 5
_PAUSE_S = 0.4


class Retries:
    """One allowance for the whole launch, so that a fabric manager that stays down does not delay every step."""

    def __init__(self, patience_s: float, keep_alive: Callable[[], None]) -> None:
        self._left_s = _PATIENCES_TO_WAIT * patience_s
        self._keep_alive = keep_alive

    def allow(self, error: GpuError) -> bool:
        return error.error == _NOT_READY and self._left_s > 0

    def pause(self, tried_at: float) -> None:
        """Wait before the next try. The try that began at `tried_at` counts against the allowance too."""
        self._keep_alive()
        time.sleep(_PAUSE_S)
        self._left_s -= time.monotonic() - tried_at
