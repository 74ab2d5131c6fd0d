"""Commands that messages suggest."""

from collections.abc import Iterable, Mapping

from mndiag.request.names import fold
from mndiag.request.transport import TransportFacts
from mndiag.request.undecodable import escaped, shell_word


def command_line(words: Iterable[str]) -> str:
    """The words, quoted for a shell. A path may have bytes that are not UTF-8."""
    return " ".join(shell_word(escaped(word)) for word in words)


def stage_command(hosts: Iterable[str], users: Mapping[str, str | None], transport: TransportFacts) -> str:
    """The command that stages these hosts, reaching them as this run did."""
    names = list(hosts)
    words = ["mndiag", "stage"]
    if not transport.supplies_hosts:
        entries = (f"{users[host]}@{host}" if users.get(host) else host for host in names)
        words += ["--hostList", ",".join(entries) if any(map(users.get, names)) else fold(names)]
    return command_line([*words, *transport.options])
