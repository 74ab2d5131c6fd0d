"""Read how many bytes a GPU has sent over NVLink, and a host over its RDMA ports."""

import contextlib
from pathlib import Path
from typing import Any, NamedTuple

import pynvml

from mndiag_workloads.probe import sysfs
from mndiag_workloads.probe.calls import GpuLost, ask

# Each counter's unit, in bytes. NVML has field 138 up to Hopper, and 202 from Blackwell on. EFA has tx_bytes.
_NVLINK_FIELDS = {138: 1024, 202: 1}
_PORT_FILES = {"counters/port_xmit_data": 4, "hw_counters/tx_bytes": 1}
_MOST_LINKS = 36


class Sent(NamedTuple):
    """Bytes sent. None means that no counter can be read."""

    nvlink_bytes: int | None
    rdma_bytes: int | None

    def since(self, before: "Sent") -> "Sent":
        return Sent(*(None if now is None or old is None else now - old for now, old in zip(self, before, strict=True)))


def _port_bytes(port: Path) -> int | None:
    for name, unit_bytes in _PORT_FILES.items():
        if (count := sysfs.read_count(port / name)) is not None:
            return count * unit_bytes
    return None


class Counters:
    def __init__(self, uuid: str, port: str | None) -> None:
        """With a port, such as "mlx5_1:1", only that one is counted. Else all of the host's are."""
        self._ports = "{}/ports/{}".format(*port.rsplit(":", 1)) if port else "*/ports/*"
        self._handle: Any = None
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)

    def _ask(self, function: Any, *arguments: object) -> Any:
        with contextlib.suppress(GpuLost):
            return None if self._handle is None else ask(function, self._handle, *arguments)
        return None

    def are_all_links_down(self) -> bool:
        """Whether NVML reports NVLinks for this GPU, and none of them is active."""
        states = {self._ask(pynvml.nvmlDeviceGetNvLinkState, link) for link in range(_MOST_LINKS)}
        return states - {None} == {pynvml.NVML_FEATURE_DISABLED}

    def _nvlink_bytes(self) -> int | None:
        totals = []
        for field, unit_bytes in _NVLINK_FIELDS.items():
            entries = self._ask(pynvml.nvmlDeviceGetFieldValues, [(field, link) for link in range(_MOST_LINKS)]) or ()
            if values := [each.value.ullVal for each in entries if each.nvmlReturn == pynvml.NVML_SUCCESS]:
                totals.append(sum(values) * unit_bytes)
        return max(totals, default=None)

    def read(self) -> Sent:
        ports = (sysfs.root() / "class/infiniband").glob(self._ports)
        counts = [count for count in map(_port_bytes, ports) if count is not None]
        return Sent(self._nvlink_bytes(), sum(counts) if counts else None)
