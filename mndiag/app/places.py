"""The hosts and GPUs that --exclude and --focus name."""

import re
from collections.abc import Iterator

from mndiag.findings import Refusal, quoted, suggestion
from mndiag.request.hostlist import parse_host_list
from mndiag.request.undecodable import escaped

# With ranges expanded. It is enough to name each GPU and each host of the largest run.
MOST_PLACES = 10_000
_UUID_LENGTH = 40


def _items(text: str) -> Iterator[str]:
    """Split at the commas and semicolons that are outside a range."""
    start, in_range = 0, False
    for mark in re.finditer(r"[\[\];,]", text):
        if mark[0] in "[]":
            in_range = mark[0] == "["
        elif not in_range:
            yield text[start : mark.start()].strip()
            start = mark.end()
    yield text[start:].strip()


def _expand(option: str, item: str, hosts: dict[str, str]) -> Iterator[str]:
    if item.upper().startswith("GPU-") and len(item) == _UUID_LENGTH:
        yield escaped(item)
        return
    names, slash, index = item.partition("/")
    if not names or (slash and not re.fullmatch(r"[0-9]{1,4}", index)):
        raise Refusal("bad-parameter", f"{option} is {quoted(item)}; it takes a host, host/index or a GPU's UUID.")
    for host in parse_host_list(names, option):
        if host.name.lower() not in hosts:
            hint = suggestion(host.name, hosts.values())
            raise Refusal("unknown-gpu", f"{option} names {host.name}, which is not a host of this run.{hint}")
        yield f"{host.name}/{int(index)}" if slash else host.name


def parse_places(option: str, given: list[str], hosts: tuple[str, ...]) -> tuple[str, ...]:
    """Expand the option's values. Whether a GPU exists is known only after the inventory."""
    by_lower_case = {host.lower(): host for host in hosts}
    places: list[str] = []
    for item in dict.fromkeys(item for text in given for item in _items(text)):
        places += _expand(option, item, by_lower_case)
        if len(places) > MOST_PLACES:
            message = f"{option} names more than the limit of {MOST_PLACES:,} hosts and GPUs, with ranges expanded."
            raise Refusal("bad-parameter", message)
    return tuple(dict.fromkeys(places))
