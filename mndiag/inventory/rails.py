"""Rails: the adapters that are in the same position on every host."""

from typing import NamedTuple

from mndiag.inventory.grouping import grouped
from mndiag.inventory.records import Inventory
from mndiag_workloads.host_report import Port


class RailEnd(NamedTuple):
    """One host's working port on a rail, and the GPU that tests it."""

    host: str
    port: Port
    gpu: str

    @property
    def place(self) -> str:
        return f"{self.host}/{self.port.adapter}"


def rails_of(inventory: Inventory) -> dict[str, list[RailEnd]]:
    """Each rail by its name, with at most one end on each host. Ports that are down or serve no GPU are left out."""
    active = {gpu.id for gpu in inventory.active}
    ends = (
        RailEnd(host, port, f"{host}/{port.gpu}")
        for host in inventory.active_hosts
        for port in inventory.reports[host].ports
    )
    return grouped(
        (end for end in ends if end.port.state == "ACTIVE" and end.gpu in active), lambda end: end.port.adapter
    )
