"""Rails: the adapters that carry the GPUs' traffic, and are in the same position on every host.

No file says what a port is for. So the ports beside the GPUs, of the kind with the most bandwidth in all, are taken
to be the compute network. The others are for management or storage, or have no cable.
"""

from collections.abc import Iterable
from typing import NamedTuple

from mndiag.inventory.grouping import grouped
from mndiag.inventory.positions import Position, positions_of
from mndiag.inventory.records import Inventory
from mndiag_workloads.host_report import Port

# A slower port that is beside no GPU is for management.
_LEAST_GBIT_PER_S = 100
_INFINIBAND = "InfiniBand"


class RailEnd(NamedTuple):
    """One host's working port on a rail, and the GPU that tests it."""

    host: str
    port: Port
    gpu: str

    @property
    def place(self) -> str:
        return f"{self.host}/{self.port.adapter}"


class Network(NamedTuple):
    """The ports of hosts that have one kind of GPU."""

    hosts: list[str]
    positions: list[Position]
    # The positions of the compute network. Each has at least one active port.
    rails: list[Position]

    def looks_like_rail(self, position: Position) -> bool:
        """Whether a position would be needed as a rail, if only its ports were active."""
        port, others = position.example, [each.example for each in self.rails if each is not position]
        if not others:
            return position in self.rails or not self.rails or port.link_layer == _INFINIBAND
        if port.link_layer == _INFINIBAND and all(each.link_layer != _INFINIBAND for each in others):
            return True
        is_alike = position.is_beside_gpu or any(each.model == port.model for each in others)
        return is_alike and all(each.gpu != port.gpu for each in others)


def _worth(positions: list[Position]) -> tuple[float, bool]:
    bandwidth = sum(len(each.active) * (each.rate_gbit_per_s or 1) for each in positions)
    return bandwidth, positions[0].example.link_layer == _INFINIBAND


def _compute_positions(positions: list[Position]) -> list[Position]:
    usable = [each for each in positions if each.active and each.example.gpu is not None]
    beside = [each for each in positions if each.is_beside_gpu]
    if 2 * len(beside) >= len({each.example.gpu for each in positions}):
        # A distant port still counts if it is of the same model as those, and its GPU has none beside it.
        gpus, alike = {each.example.gpu for each in beside}, {each.example.model for each in beside}
        usable = [
            each
            for each in usable
            if each.is_beside_gpu or (each.example.model in alike and each.example.gpu not in gpus)
        ]
    usable = [each for each in usable if each.is_beside_gpu or not 0 < each.rate_gbit_per_s < _LEAST_GBIT_PER_S]
    if not usable:
        return []
    main = max(grouped(usable, lambda each: (each.example.link_layer, each.rate_gbit_per_s)).values(), key=_worth)
    served, models = {each.example.gpu for each in main}, {each.example.model for each in main} - {None}

    def is_odd_rail(position: Position) -> bool:
        """A rail whose links all came up at another rate is still its GPU's rail."""
        port = position.example
        is_alike = position.is_beside_gpu or port.model in models
        return is_alike and port.link_layer == main[0].example.link_layer and port.gpu not in served

    return [each for each in usable if each in main or is_odd_rail(each)]


def _network(inventory: Inventory, hosts: Iterable[str]) -> Network:
    ports = {host: inventory.reports[host].ports for host in hosts}
    positions = positions_of(ports)
    return Network(list(ports), positions, _compute_positions(positions))


def networks_of(inventory: Inventory) -> list[Network]:
    """The ports of the hosts that take part. Hosts with another kind of GPU are not each other's peers."""
    skus = {gpu.host: gpu.report.sku for gpu in inventory.active}
    return [_network(inventory, hosts) for hosts in grouped(skus, skus.get).values()]


def rails_of(inventory: Inventory) -> dict[str, list[RailEnd]]:
    """Each rail by its name, in natural order. A rail has two or more ends, and at most one on each host.

    A port is left out if it is down, or if its own GPU takes no part: a distant GPU would make it look slow.
    """
    active, network = {gpu.id for gpu in inventory.active}, _network(inventory, inventory.active_hosts)
    with_bridges = {host for each in network.rails for host, port in each.ports.items() if port.is_beside_gpu}
    rails = {}
    for position in network.rails:
        ends = [
            RailEnd(host, port, gpu)
            for host, port in sorted(position.active.items())
            if (gpu := f"{host}/{port.gpu}") in active
            and (port.is_beside_gpu or not position.is_beside_gpu or host not in with_bridges)
        ]
        if len(ends) > 1:
            rails[position.name] = ends
    return rails
