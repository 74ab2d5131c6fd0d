"""Find the ports that are in the same position on different hosts.

Device names cannot be trusted for this. They depend on each host's naming rules, and they shift when an adapter is
missing. Hosts of one build share their PCI addresses. Between other builds, the nearest GPU is the best guide.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median_high

from mndiag.inventory.grouping import grouped
from mndiag_workloads.host_report import Port


@dataclass(eq=False)
class Position:
    """One position, and each host's port in it."""

    # The port of a host with the most common layout.
    example: Port
    ports: dict[str, Port] = field(default_factory=dict)
    name: str = ""
    # The hosts whose port is here only because no other position fits it better.
    guessed: set[str] = field(default_factory=set)

    @cached_property
    def active(self) -> dict[str, Port]:
        return {host: port for host, port in self.ports.items() if port.is_active}

    @cached_property
    def rate_gbit_per_s(self) -> float:
        """The usual rate of the active ports, or 0."""
        return median_high([port.rate_gbit_per_s or 0.0 for port in self.active.values()] or [0.0])

    @cached_property
    def is_beside_gpu(self) -> bool:
        return any(port.is_beside_gpu for port in self.ports.values())


def _address(port: Port) -> Hashable:
    return port.pci_address or (port.adapter, port.gpu), port.number


def _role(port: Port) -> Hashable:
    return port.gpu, port.number, port.link_layer, port.is_beside_gpu


# Ways to recognise a port without its address, the most telling first.
_LIKENESSES: tuple[Callable[[Port], Hashable], ...] = (
    lambda port: (_role(port), port.state, port.rate_gbit_per_s, port.adapter),
    lambda port: (_role(port), port.state, port.rate_gbit_per_s),
    lambda port: (_role(port), port.adapter),
    _role,
    lambda port: (port.gpu, port.number, port.link_layer, port.rate_gbit_per_s),
)


def natural_key(name: str) -> list[str | int]:
    """A key by which mlx5_2 sorts before mlx5_10."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split("([0-9]+)", name))]


def _match(ports: Sequence[Port], positions: list[Position]) -> tuple[list[Position | None], bool]:
    """The position of each port of one host, if it has one yet. Also whether the match is more than a guess."""
    addresses = {_address(each.example) for each in positions}
    is_same_build = 2 * sum(_address(port) in addresses for port in ports) > len(ports)
    matches: list[Position | None] = [None] * len(ports)
    for key in (_address, *_LIKENESSES) if is_same_build else _LIKENESSES:
        free = grouped((each for each in positions if each not in matches), lambda each: key(each.example))  # noqa: B023
        for number, port in enumerate(ports):
            if matches[number] is None and (alike := free.get(key(port))):
                matches[number] = alike.pop(0)
        if all(matches):
            break
    has_same_names = all(
        each and each.example.adapter == port.adapter for port, each in zip(ports, matches, strict=True)
    )
    return matches, is_same_build or has_same_names or not positions


def _name_all(positions: Iterable[Position]) -> None:
    """Give each position the name that most hosts have for it. The names of positions must differ."""
    taken: Counter[str] = Counter()
    for position in positions:
        name = Counter(port.adapter for port in position.ports.values()).most_common(1)[0][0]
        if position.example.number != 1:
            name += f":{position.example.number}"
        taken[name] += 1
        position.name = name if taken[name] == 1 else f"{name}~{taken[name]}"


def positions_of(ports_by_host: Mapping[str, Sequence[Port]]) -> list[Position]:
    """The positions of all these ports, in the natural order of their names."""
    layouts = grouped(
        ports_by_host,
        lambda host: tuple((_address(port), _role(port), port.adapter, port.state) for port in ports_by_host[host]),
    )
    positions: list[Position] = []
    for hosts in sorted(layouts.values(), key=lambda hosts: (-len(hosts), -len(ports_by_host[hosts[0]]))):
        ports = ports_by_host[hosts[0]]
        matches, is_sure = _match(ports, positions)
        for number, match in enumerate(matches):
            position = match or Position(ports[number])
            if match is None:
                positions.append(position)
            position.ports |= {host: ports_by_host[host][number] for host in hosts}
            if not is_sure:
                position.guessed.update(hosts)
    _name_all(positions)
    return sorted(positions, key=lambda each: natural_key(each.name))
