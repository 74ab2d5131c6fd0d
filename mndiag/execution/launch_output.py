"""Finding the cause of a failed launch in what mpirun, its daemons and the ranks printed."""

import re
from collections.abc import Iterator

_MOST_KEPT = 64 << 10
_MOST_QUOTED = 600
# Open MPI puts each of its messages between two such lines.
_RULE = re.compile(r"^-{20,}$", re.MULTILINE)
_HARMLESS = re.compile(r"setpgid\(|more process(es)? ha(s|ve) sent help|base_help_aggregate|^Traceback|^\s")
# Lines that name a cause: a Python exception, the loader's errors, or a connection that failed.
_CAUSE = re.compile(
    r"^[\w.]*(Error|Exception): |error while loading shared|symbol lookup error|version `.*' not found"
    r"|(bind|connect)\(\) .*failed|Unable to connect"
)
# What Open MPI says after any failure, whatever its cause.
_CONSEQUENCE = re.compile(
    r"Primary job +terminated|detected that one or more processes|unable to reliably start|has lost communication"
    r"|It looks like \w+ failed|noticed that process rank|failed to report back|An error occurred in MPI_"
)
# The process's name and the place in Open MPI's source, as in "[node01][[7,1],0][btl_tcp.c:98:create] ".
_ORIGIN = re.compile(r"^\[\S*\] +")
_WARNING = re.compile(r"warning|deprecated", re.IGNORECASE)


def _messages(text: str) -> Iterator[str]:
    """Each message between rules, and the remaining lines as one message, all on one line each."""
    parts = _RULE.split(text)
    loose = [_ORIGIN.sub("", line) for part in parts[::2] for line in part.splitlines() if not _HARMLESS.search(line)]
    causes = [line for line in loose if _CAUSE.search(line)]
    for message in (*causes, *parts[1::2], " ".join(dict.fromkeys(loose))):
        if message.strip():
            yield " ".join(message.split())


def _vagueness(message: str) -> int:
    if _CAUSE.search(message):
        return 0
    if _CONSEQUENCE.search(message):
        return 3
    return 2 if _WARNING.search(message[:100]) else 1


class LaunchOutput:
    """The beginning of each host's output in one launch."""

    def __init__(self) -> None:
        self._by_host: dict[str, str] = {}

    def add(self, host: str, text: str) -> None:
        self._by_host[host] = (self._by_host.get(host, "") + text)[:_MOST_KEPT]

    def complaint(self) -> str | None:
        """The message that best explains a failure, with the host that printed it."""
        messages = [(host, message) for host, text in self._by_host.items() for message in _messages(text)]
        if not messages:
            return None
        host, message = min(messages, key=lambda each: _vagueness(each[1]))
        if len(message) > _MOST_QUOTED:
            message = f"{message[:_MOST_QUOTED]} [...]"
        return f"{message.rstrip('.')} (printed on {host})"
