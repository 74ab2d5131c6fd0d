"""Writing hosts, GPUs and versions for people."""

from collections.abc import Iterable


def host_of(place: str) -> str:
    """The host of `node03/2`, or of `node03`."""
    return place.partition("/")[0]


def fold(hosts: Iterable[str]) -> str:
    """A range that mndiag, Slurm and ClusterShell all accept: `node[01-03,07]`."""
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

    names = set(hosts)
    # Addresses read better whole, and IPv6 literals are beyond NodeSet.
    addresses = sorted(name for name in names if ":" in name or name.replace(".", "").isdigit())
    folded = str(NodeSet.fromlist(names.difference(addresses), resolver=RESOLVER_NOGROUP))
    return ",".join(filter(None, [folded, *addresses]))


def listed(items: Iterable[object], most: int = 6) -> str:
    words = [str(item) for item in items]
    more = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + more


def cuda_name(version: int | None) -> str | None:
    """13.0 for the driver's 13000."""
    return f"{version // 1000}.{version % 1000 // 10}" if version else None
