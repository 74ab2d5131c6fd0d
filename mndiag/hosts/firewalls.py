"""Which hosts to connect when checking the network, and which hosts the failed connections point to."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from mndiag.findings import Finding, finding
from mndiag.request.names import fold

# Stands for the head where it takes part as a third machine. No host can have this name.
HEAD = "the head"
_NEIGHBOURS = (-2, -1, 1, 2)
_REMEDY = (
    "Open the firewall on {hosts} for TCP to and from the other hosts, and check the routes. "
    "To use another network, name it with --mpi-network."
)

# A caller and a listener.
Link = tuple[str, str]
# For each link that was tried: why it failed, or None if it worked.
Results = Mapping[Link, str | None]


def links_to_check(hosts: Sequence[str]) -> list[Link]:
    """Each host with the first, where mpirun runs, and with four neighbours, in both directions.

    That is at most six connections for each host. Up to six hosts, it is every pair.
    """
    first, *ring = hosts
    links = [link for host in ring for link in ((host, first), (first, host))]
    links += [(host, ring[(index + step) % len(ring)]) for index, host in enumerate(ring) for step in _NEIGHBOURS]
    return [(caller, listener) for caller, listener in dict.fromkeys(links) if caller != listener]


class _Block(NamedTuple):
    """A host all of whose connections in one direction failed."""

    host: str
    direction: Literal["in", "out"]
    links: frozenset[Link]


def _blocks(results: Results) -> list[_Block]:
    by_side: dict[tuple[str, Literal["in", "out"]], set[Link]] = {}
    for caller, listener in results:
        by_side.setdefault((listener, "in"), set()).add((caller, listener))
        by_side.setdefault((caller, "out"), set()).add((caller, listener))
    return [
        _Block(host, direction, frozenset(links))
        for (host, direction), links in by_side.items()
        if host != HEAD and all(results[link] for link in links)
    ]


def _example(links: frozenset[Link] | Sequence[Link], results: Results) -> str:
    caller, listener = min(links, key=lambda link: (HEAD in link, link))
    return f"{caller} could not connect to {listener} {results[caller, listener]}"


def _blocked(message: str, hosts: Sequence[str]) -> Finding:
    return finding("network-blocked", message, hosts, _REMEDY.format(hosts=fold(hosts)))


def _certain(blocks: Sequence[_Block], results: Results) -> Iterator[Finding]:
    for host in dict.fromkeys(block.host for block in blocks):
        own = {block.direction: block for block in blocks if block.host == host}
        if len(own) == 2:
            symptom = "can neither accept nor open TCP connections to the other hosts"
        elif "in" in own:
            symptom = "accepts no TCP connections from the other hosts"
        else:
            symptom = "cannot open TCP connections to the other hosts"
        example = _example(next(iter(own.values())).links, results)
        yield _blocked(f"{host} {symptom}, and MPI needs them. For example, {example}.", [host])


def _uncertain(failed: Sequence[Link], results: Results) -> Finding:
    ends = list(dict.fromkeys(host for link in failed for host in link))
    example = _example(failed, results)
    if len(results) == 2 and len(failed) == 1:
        ((caller, listener),) = failed
        return _blocked(
            f"{example}. The other direction works. The usual cause is a firewall on {listener}. "
            f"Without a third host, a rule for outgoing connections on {caller} cannot be ruled out.",
            [listener],
        )
    in_all = [host for host in ends if all(host in link for link in failed)]
    if len(in_all) == 1:
        others = fold(host for host in ends if host not in in_all)
        return _blocked(f"TCP connections between {in_all[0]} and {others} fail. For example, {example}.", in_all)
    return _blocked(
        f"TCP connections between {fold(ends)} fail, and MPI needs them. For example, {example}. "
        "The cause may be on any of these hosts, or in the network between them.",
        ends,
    )


def blame(results: Results) -> list[Finding]:
    """Findings that name the hosts at fault. A healthy host fails with a blocked one, but is not named for it."""
    failed = [link for link, error in results.items() if error and HEAD not in link]
    blocks = [block for block in _blocks(results) if not block.links.isdisjoint(failed)]
    # A block is certain if one of its failures has no other explanation.
    certain = [block for block in blocks if block.links.difference(*(each.links for each in blocks if each != block))]
    unexplained = [link for link in failed if not any(link in block.links for block in certain)]
    findings = list(_certain(certain, results))
    if unexplained:
        findings.append(_uncertain(unexplained, results))
    return findings
