"""Commands that messages suggest."""

import shlex
from collections.abc import Iterable, Mapping

from mndiag.request.names import fold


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
    return shlex.join(words)
