"""Commands that messages suggest."""

from collections.abc import Iterable, Mapping

from mndiag.request.names import fold
from mndiag.request.undecodable import escaped, shell_word


def command_line(words: Iterable[str]) -> str:
    """The words, quoted for a shell. A path may have bytes that are not UTF-8."""
    return " ".join(shell_word(escaped(word)) for word in words)


def stage_command(
    hosts: Iterable[str], users: Mapping[str, str | None], ssh_config: str | None, via_slurm: bool
) -> str:
    """The command that stages these hosts, reaching them as this run did."""
    if via_slurm:
        return "mndiag stage"
    names = list(hosts)
    if any(users.get(host) for host in names):
        host_list = ",".join(f"{users[host]}@{host}" if users.get(host) else host for host in names)
    else:
        host_list = fold(names)
    words = ["mndiag", "stage", "--hostList", host_list]
    if ssh_config:
        words += ["--ssh-config", ssh_config]
    return command_line(words)
