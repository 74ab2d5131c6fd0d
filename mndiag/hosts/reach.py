"""Starting the agent on a host."""

import shlex
import shutil
import sys

from mndiag.hosts.channel import Channel, ProcessChannel
from mndiag.hosts.ssh_config import SshConfig, names_this_machine
from mndiag_workloads.wire import Record

_AGENT = ("-P", "-m", "mndiag_workloads.agent")


class Reach(Record, frozen=True):
    # Simulated hosts are agents on this machine.
    all_local: bool = False
    ssh_config: str | None = None
    python: str | None = None


def _remote_command(python: str | None) -> str:
    """Under `sh`, since the login shell may be any. The head's own Python is often on a shared disk."""
    choice = f"p={shlex.quote(python)}" if python else f'p={shlex.quote(sys.executable)}; [ -x "$p" ] || p=python3'
    return shlex.join(["sh", "-c", f'{choice}; exec "$p" {shlex.join(_AGENT)}'])


def start_agent(host: str, user: str | None, reach: Reach) -> Channel:
    if not reach.all_local and (shutil.which("ssh") or user or not names_this_machine(host)):
        config = SshConfig(host, user, reach.ssh_config)
        if not config.is_this_login:
            from mndiag.hosts.ssh import open_ssh

            return open_ssh(config, _remote_command(reach.python))
    return ProcessChannel([reach.python or sys.executable, *_AGENT])
