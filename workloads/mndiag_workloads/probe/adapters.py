"""Read the host's InfiniBand and RoCE adapters from sysfs. It needs neither root nor libibverbs."""

import os
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from mndiag_workloads.host_report import GpuReport, Port
from mndiag_workloads.probe import sysfs
from mndiag_workloads.probe.affinity import GpuChooser, PciPlace, pci_place
from mndiag_workloads.wire import as_text

_LIMIT_S = 5.0
_ERROR_COUNTERS = (
    "counters/link_downed",
    "counters/link_error_recovery",
    "counters/symbol_error",
    "counters/port_rcv_errors",
    "counters/port_xmit_discards",
    "counters/local_link_integrity_errors",
    "counters/excessive_buffer_overrun_errors",
    "hw_counters/local_ack_timeout_err",
    "hw_counters/rnr_nak_retry_err",
)
# Any other width stands for "unknown".
_PCIE_WIDTHS = (1, 2, 4, 8, 12, 16, 32)
_BYTES_PER_WORD = 4


class Adapters(NamedTuple):
    """A host's ports in the order of the PCI bus, and the adapters that could not be read."""

    ports: tuple[Port, ...]
    unread: tuple[str, ...]


class _Adapter(NamedTuple):
    place: PciPlace
    # For a virtual function: the address of its physical function.
    parent: str | None
    ports: list[Port]


def _folder(adapter: str = "") -> Path:
    return sysfs.root() / "class/infiniband" / adapter


def _state(path: Path) -> str | None:
    """ACTIVE, from `4: ACTIVE`."""
    return (sysfs.read_text(path) or "").rpartition(":")[2].strip() or None


def _read_adapter(name: str) -> _Adapter:
    folder, device = _folder(name), _folder(name) / "device"
    place, parent = pci_place(device), pci_place(device / "physfn").chain
    link = device / "physfn" if parent else device
    width = sysfs.read_count(link / "current_link_width")
    common = Port(
        as_text(name),
        firmware=sysfs.read_text(folder / "fw_ver"),
        model=sysfs.read_text(folder / "board_id") or sysfs.read_text(device / "device"),
        guid=sysfs.read_text(folder / "node_guid"),
        pci_address=place.chain[-1] if place.chain else None,
        pcie_width=width if width in _PCIE_WIDTHS else None,
        pcie_gt_per_s=sysfs.read_number(link / "current_link_speed") or None,
        is_virtual=bool(parent),
    )
    ports = [
        replace(
            common,
            number=int(number),
            state=_state(folder / "ports" / number / "state"),
            physical_state=_state(folder / "ports" / number / "phys_state"),
            rate_gbit_per_s=sysfs.read_number(folder / "ports" / number / "rate") or None,
            link_layer=sysfs.read_text(folder / "ports" / number / "link_layer"),
        )
        for number in sorted(filter(str.isdecimal, sysfs.names_in(folder / "ports")), key=int)
    ]
    return _Adapter(place, parent[-1] if parent else None, ports)


def _error_counts(adapter: str, number: int) -> dict[str, int]:
    folder = _folder(adapter) / "ports" / str(number)
    counts = {os.path.basename(name): sysfs.read_count(folder / name) for name in _ERROR_COUNTERS}
    return {name: count for name, count in counts.items() if count is not None}


def _read_all(names: list[str], limit_s: float) -> dict[str, _Adapter]:
    """The adapters that answer in time. Each has a thread, because a read can wait for ever on its firmware."""
    found: dict[str, _Adapter] = {}

    def read(name: str) -> None:
        # The counters are the slowest to read. If they hang, the rest is known already.
        found[name] = adapter = _read_adapter(name)
        ports = [replace(port, counters=_error_counts(name, port.number)) for port in adapter.ports]
        found[name] = adapter._replace(ports=ports)

    deadline = time.monotonic() + limit_s
    threads = [threading.Thread(target=read, args=(name,), daemon=True) for name in names]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    return {name: found[name] for name in names if name in found and found[name].ports}


def read_adapters(gpus: Iterable[GpuReport] = (), limit_s: float = _LIMIT_S) -> Adapters:
    """The host's ports, each with the nearest of these GPUs.

    A virtual function is left out if its physical function is listed, since both show the same port.
    """
    names = sysfs.names_in(_folder())
    if not names:
        return Adapters((), ())
    found, chooser = _read_all(names, limit_s), GpuChooser(gpus)
    addresses = {each.place.chain[-1] for each in found.values() if each.place.chain}
    ports = []
    for adapter in sorted(found.values(), key=lambda each: each.place.chain[-1:]):
        if adapter.parent not in addresses:
            gpu, is_beside_gpu = chooser.choose(adapter.place, adapter.ports[0].model)
            ports += [replace(port, gpu=gpu, is_beside_gpu=is_beside_gpu) for port in adapter.ports]
    return Adapters(tuple(ports), tuple(as_text(name) for name in names if name not in found))


def port_names() -> list[tuple[str, int]]:
    """The adapter and the number of every port. This only lists folders, so it never waits for an adapter."""
    return [
        (adapter, int(number))
        for adapter in sysfs.names_in(_folder())
        for number in sysfs.names_in(_folder(adapter) / "ports")
        if number.isdecimal()
    ]


def sent_bytes(adapter: str, number: int = 1) -> int | None:
    """How many bytes a port has sent for all processes together, or None if it does not say."""
    folder = _folder(adapter) / "ports" / str(number)
    if (words := sysfs.read_count(folder / "counters/port_xmit_data")) is not None:
        return words * _BYTES_PER_WORD
    # EFA has only counters of its own.
    return sysfs.read_count(folder / "hw_counters/tx_bytes")
