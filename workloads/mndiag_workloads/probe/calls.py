"""Calling NVML, where most errors mean no more than "unknown"."""

from collections.abc import Callable
from typing import Any

import pynvml

_LOST = {pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED, pynvml.NVML_ERROR_GPU_NOT_FOUND}


class GpuLost(Exception):
    pass


def ask(function: Callable[..., Any], *arguments: object) -> Any:
    """The answer, or None if NVML has none."""
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _LOST:
            raise GpuLost(str(error)) from error
        return None
    except (pynvml.NVMLLibraryMismatchError, UnicodeDecodeError):
        # The first is how some calls say that the driver is too old for them.
        return None
