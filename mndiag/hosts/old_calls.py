"""The calls of the release that had no `Transport`. mndiag/released.py serves them under their old names."""

import re
from contextlib import ExitStack
from typing import Any, cast

from mndiag.hosts import causes, slurm, ssh, workloads
from mndiag.hosts.channel import Channel, Closed
from mndiag.hosts.local import LocalTransport
from mndiag.hosts.transport import Transport, TransportOptions
from mndiag.request.hostlist import Host
from mndiag_workloads.wire import Record


class Reach(Record, frozen=True):
    """Stands in for the transport that its fields describe, wherever one is expected."""

    all_local: bool = False
    ssh_config: str | None = None
    python: str | None = None
    # Set to use srun: the job's GPU count on each host where Slurm knows GPUs.
    slurm: dict[str, int] | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(_transport_of(self), name)


def _transport_of(reach: Reach) -> Transport:
    options = TransportOptions(ssh_config=reach.ssh_config, remote_python=reach.python)
    if reach.slurm is not None:
        transport = slurm.SlurmTransport("slurm", options, supplies_hosts=True)
        transport.gpus = reach.slurm
        return transport
    return LocalTransport("local", options) if reach.all_local else ssh.SshTransport("ssh", options)


class _SshOrSrun(ssh.SshTransport):
    """Explains a channel whose caller did not say which transport opened it."""

    idle_remark = re.compile(f"{ssh.IDLE_REMARK.pattern}|{slurm.IDLE_REMARK.pattern}")

    def has_failed(self, status: int | None, complaints: str) -> bool:
        return super().has_failed(status, complaints) or "srun:" in complaints

    def why_the_job_ended(self, complaints: str) -> str | None:
        return slurm.why_the_job_ended(complaints)


UNSTATED_TRANSPORT: Transport = _SshOrSrun("ssh", TransportOptions())


def start_shell(host: str, user: str | None, reach: Reach, script: str, until_logged_in: ExitStack) -> Channel:
    return cast(Transport, reach).open(Host(host, user), script, until_logged_in)


def start_agent(host: str, user: str | None, reach: Reach, until_logged_in: ExitStack) -> Channel:
    return workloads.start_agent(cast(Transport, reach), Host(host, user), until_logged_in)


def why_nothing_started(status: int | None, complaints: str, code_if_not_ssh: str) -> Closed:
    return causes.why_nothing_started(UNSTATED_TRANSPORT, status, complaints, code_if_not_ssh)


def slurm_hosts() -> tuple[Host, ...] | None:
    return slurm.SlurmTransport.job_hosts(TransportOptions())
