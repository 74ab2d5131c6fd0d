"""NVML's status codes in words. The head does not import NVML, so it keeps its own table."""

RESET_REQUIRED = 16
_MEANINGS = {
    1: "NVML was not initialised",
    2: "the driver rejected an argument",
    3: "the GPU does not support it",
    4: "permission was denied",
    5: "NVML was already initialised",
    6: "the driver did not find what it looked for",
    7: "a buffer was too small",
    8: "the GPU does not get enough power",
    9: "the driver is not loaded",
    10: "it timed out",
    11: "the GPU has a problem with interrupts",
    12: "the NVML library is missing",
    13: "the NVML library is too old",
    14: "the GPU's infoROM is corrupt",
    15: "the GPU is off the bus",
    16: "the GPU needs a reset",
    17: "the operating system reported an error",
    18: "the driver and the NVML library have different versions",
    19: "the GPU is in use",
    20: "memory ran out",
    21: "the driver has no data",
    22: "ECC rules out this virtual GPU operation",
    23: "the driver ran out of resources",
    24: "the clock frequency is not supported",
    25: "the driver does not know this version of the request",
    26: "the driver no longer offers it",
    27: "the system is not ready",
    28: "the GPU was not found",
    29: "the GPU or the fabric is in the wrong state",
    30: "the GPU does not support this kind of reset",
}
_INTERNAL_ERROR = 999


def status_in_words(status: int) -> str:
    """Words that continue a sentence such as "The call completed, but"."""
    if status in _MEANINGS:
        return f"{_MEANINGS[status]} (NVML status {status})"
    meaning = "an internal error of the driver" if status == _INTERNAL_ERROR else "which mndiag does not know"
    return f"with NVML error {status}, {meaning}"
