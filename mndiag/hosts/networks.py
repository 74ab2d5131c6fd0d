"""Choosing the network for MPI's own traffic."""

import ipaddress
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from mndiag_workloads.host_report import HostReport, Interface
from mndiag_workloads.mpi_settings import DAEMON_EXCLUDE, DAEMON_INCLUDE, RANK_EXCLUDE, RANK_INCLUDE

_MOST_INTERFACES = 16


class Endpoint(NamedTuple):
    """One interface of one host, with the address that Open MPI would use on it."""

    host: str
    name: str
    address: ipaddress.IPv4Interface
    # 0 if the site's settings include it, 2 if they exclude it, and otherwise 1.
    dislike: int = 1
    # Open MPI 4.1 connects from an interface's first address but expects its last, and hangs if they differ.
    hangs_mpi: bool = False

    @property
    def ip(self) -> str:
        return str(self.address.ip)

    @property
    def for_open_mpi(self) -> str:
        """Open MPI reads a name that does not start with a letter as a subnet, and matches nothing to a /32."""
        return self.name if self.name[:1].isalpha() and self.name.isascii() else f"{self.ip}/31"

    def shares_subnet(self, other: "Endpoint") -> bool:
        return self.address.network == other.address.network


# One endpoint for each host, the first host's first.
Choice = tuple[Endpoint, ...]


def _parse(addresses: Sequence[str]) -> list[ipaddress.IPv4Interface]:
    try:
        return [ipaddress.IPv4Interface(address) for address in addresses]
    except ValueError:
        return []


def choose_networks(addresses_by_host: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """A subnet that all hosts share, else each host's best. Empty leaves the choice to Open MPI.

    An address that several hosts have, as on a docker0 bridge or a BMC's USB link, leads nowhere.
    """
    hosts = [_parse(addresses) for addresses in addresses_by_host]
    holders = Counter(ip for interfaces in hosts for ip in {interface.ip for interface in interfaces})
    usable = [[each.network for each in interfaces if holders[each.ip] == 1] for interfaces in hosts]
    if len(hosts) < 2 or not all(usable):
        return ()
    shared = [network for network in usable[0] if all(network in others for others in usable)]
    return tuple(dict.fromkeys(map(str, shared[:1] or [networks[0] for networks in usable])))


def _matches(interface: Interface, networks: Sequence[str]) -> bool:
    """Whether one of the names or subnets means this interface."""
    for network in networks:
        subnets = _parse([network])
        if network.partition(":")[0] == interface.name or any(
            address.ip in subnet.network for address in _parse(interface.addresses) for subnet in subnets
        ):
            return True
    return False


def _dislike(interface: Interface, settings: Mapping[str, str]) -> int:
    if _matches(interface, settings.get(RANK_INCLUDE, settings.get(DAEMON_INCLUDE, "")).split(",")):
        return 0
    return 2 if _matches(interface, settings.get(RANK_EXCLUDE, settings.get(DAEMON_EXCLUDE, "")).split(",")) else 1


def usable_endpoints(
    reports: Mapping[str, HostReport], settings: Mapping[str, Mapping[str, str]], networks: Sequence[str]
) -> dict[str, list[Endpoint]]:
    """Each host's interfaces that MPI may use, the most promising first.

    If the user named `networks`, only those count. Otherwise all do, except loopback and those whose
    address several hosts have. `settings` are each host's Open MPI settings, which only change the order.
    """
    holders = Counter(ip for report in reports.values() for ip in {each.ip for each in _parse(report.addresses)})
    usable = {}
    for host, report in reports.items():
        found = []
        for interface in report.interfaces:
            for address in _parse(interface.addresses)[:1]:
                is_own = not address.is_loopback and holders[address.ip] == 1
                if _matches(interface, networks) if networks else is_own:
                    dislike = _dislike(interface, settings[host])
                    hangs_mpi = len(interface.addresses) > 1 and (report.mpi.version or "").startswith("4.")
                    found.append(Endpoint(host, interface.name, address, dislike, hangs_mpi))
        usable[host] = sorted(found, key=lambda each: (each.hangs_mpi, each.dislike))[:_MOST_INTERFACES]
    return usable


def partners(anchor: Endpoint, endpoints: Sequence[Endpoint]) -> Sequence[Endpoint]:
    """Those of one host's endpoints that may reach `anchor`: the ones in its subnet, or else any, through a router."""
    return [each for each in endpoints if each.shares_subnet(anchor)] or endpoints


def rank_choices(
    endpoints: Mapping[str, Sequence[Endpoint]], reached: Collection[tuple[Endpoint, Endpoint]] = ()
) -> list[Choice]:
    """One choice for each interface of the first host, the most promising first.

    `reached` has the pairs of caller and listener that are known to work.
    """
    anchors, *others = endpoints.values()

    def partner(anchor: Endpoint, own: Sequence[Endpoint]) -> Endpoint:
        return min(
            partners(anchor, own), key=lambda each: (each, anchor) not in reached or (anchor, each) not in reached
        )

    def drawbacks(choice: Choice) -> tuple[bool, int, bool]:
        is_routed = not all(map(choice[0].shares_subnet, choice))
        return any(each.hangs_mpi for each in choice), choice[0].dislike, is_routed

    choices = [(anchor, *(partner(anchor, own) for own in others)) for anchor in anchors]
    return sorted(choices, key=drawbacks)


def network_names(choice: Choice) -> tuple[str, ...]:
    """The subnet that all of the endpoints are in, or else their interfaces' names."""
    if all(map(choice[0].shares_subnet, choice)):
        return (str(choice[0].address.network),)
    return tuple(dict.fromkeys(each.for_open_mpi for each in choice))
