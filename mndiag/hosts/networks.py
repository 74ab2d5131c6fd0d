"""Choosing the network for MPI's own traffic."""

import ipaddress
from collections import Counter
from collections.abc import Sequence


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
