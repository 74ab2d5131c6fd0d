"""One finding for all the hosts or GPUs that have the same problem."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from msgspec.structs import replace

from mndiag.findings import Finding, FindingData, finding
from mndiag.inventory.records import Gpu, Inventory
from mndiag.request.names import fold, host_of

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def ids(gpus: Iterable[Gpu]) -> list[str]:
    return [gpu.id for gpu in gpus]


def hosts_of(gpus: Iterable[Gpu]) -> list[str]:
    return list(dict.fromkeys(gpu.host for gpu in gpus))


def _host_message(hosts: Iterable[str], problem: str) -> str:
    return f"{fold(hosts)}: {problem}"


def host_finding(code: str, hosts: Iterable[str], problem: str, remedy: str | None = None) -> Finding:
    """A finding whose message names the hosts and then their problem. `merge_host_findings` can merge it."""
    where = tuple(hosts)
    return replace(finding(code, _host_message(where, problem), where, remedy), data=FindingData(host_problem=problem))


def merge_host_findings(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Drop repeats, and make one finding of those that give the same problem for one host each."""

    def without_host(found: Finding) -> Finding:
        return replace(found, where=(), message="") if found.data.host_problem and len(found.where) == 1 else found

    for first, *others in grouped(dict.fromkeys(findings), without_host).values():
        if others and first.data.host_problem:
            hosts = tuple(each.where[0] for each in (first, *others))
            yield replace(first, where=hosts, message=_host_message(hosts, first.data.host_problem))
        else:
            yield first


def per_host(code: str, hosts: Iterable[str], problem_of: Callable[[str], str | None]) -> Iterator[Finding]:
    for problem, affected in grouped(hosts, problem_of).items():
        if problem:
            yield host_finding(code, affected, f"{problem}.")


def per_gpu(code: str, inventory: Inventory, problem_of: Callable[[Gpu], str | None]) -> Iterator[Finding]:
    """Hosts whose active GPUs all have the problem are named as hosts."""
    for problem, affected in grouped(inventory.active, problem_of).items():
        if problem:
            spared = set(hosts_of(gpu for gpu in inventory.active if problem_of(gpu) != problem))
            whole = [host for host in hosts_of(affected) if host not in spared]
            single = ids(gpu for gpu in affected if gpu.host in spared)
            if single:
                yield finding(code, f"{', '.join(filter(None, [fold(whole), *single]))}: {problem}.", whole + single)
            else:
                yield host_finding(code, whole, f"{problem}.")


def odd_ones_out(groups: Iterable[list[str]]) -> list[str]:
    """The hosts outside the largest group of hosts or GPUs, or all if there is no largest."""
    largest, second, *rest = ranked = sorted(groups, key=len, reverse=True)
    odd = ranked if len(largest) == len(second) else [second, *rest]
    return list(dict.fromkeys(host_of(place) for group in odd for place in group))


def differing(code: str, what: str, hosts: Iterable[str], value_of: Callable[[str], object]) -> Iterator[Finding]:
    groups = grouped(hosts, lambda host: str(value_of(host)))
    if len(groups) > 1:
        spread = "; ".join(f"{value} on {fold(members)}" for value, members in groups.items())
        yield finding(code, f"{what} differs between hosts: {spread}.", odd_ones_out(groups.values()))
