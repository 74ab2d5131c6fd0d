"""Starting a command, and the agent in particular, on a host."""

import functools
import hashlib
import shlex
import shutil
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import mndiag_workloads
from mndiag.hosts.channel import Channel, ProcessChannel
from mndiag.hosts.shell import agent_script, local_agent_script
from mndiag.hosts.slurm import open_srun
from mndiag.hosts.ssh_config import SshConfig, names_this_machine
from mndiag_workloads.wire import Record

# sshd's default MaxStartups begins to drop logins when ten are under way.
_bastion = threading.Semaphore(6)


class Reach(Record, frozen=True):
    # Simulated hosts are agents on this machine.
    all_local: bool = False
    ssh_config: str | None = None
    python: str | None = None
    # Set to use srun: the job's GPU count on each host where Slurm knows GPUs.
    slurm: dict[str, int] | None = None


def workload_files() -> dict[str, Path]:
    root = Path(mndiag_workloads.__file__).parent
    return {str(path.relative_to(root)): path for path in sorted(root.rglob("*")) if path.suffix in (".py", ".cu")}


@functools.cache
def release() -> str:
    """Names exactly these workloads, so that a staged copy of any others is never picked up."""
    digest = hashlib.sha256(b"\0".join(path.read_bytes() for path in workload_files().values()))
    return f"{mndiag_workloads.__version__}-{digest.hexdigest()[:10]}"


def start_shell(host: str, user: str | None, reach: Reach, script: str, until_logged_in: ExitStack) -> Channel:
    """Run a script under `sh`, since the login shell may be any. The caller closes the stack once it has an answer."""
    if reach.slurm is not None:
        return open_srun(host, script, reach.slurm.get(host, 0))
    if not reach.all_local and (shutil.which("ssh") or user or not names_this_machine(host)):
        config = SshConfig(host, user, reach.ssh_config)
        if not config.is_this_login:
            from mndiag.hosts.ssh import open_ssh

            if config.proxy:
                until_logged_in.enter_context(_bastion)
            return open_ssh(config, shlex.join(["sh", "-c", script]))
    return ProcessChannel(["/bin/sh", "-c", script])


def start_agent(host: str, user: str | None, reach: Reach, until_logged_in: ExitStack) -> Channel:
    """With the named Python; else the staged one; else the head's own, which is often on a shared disk."""
    if reach.all_local and not reach.python:
        script = local_agent_script(sys.executable)
    else:
        script = agent_script(reach.python, release(), sys.executable)
    return start_shell(host, user, reach, script, until_logged_in)
