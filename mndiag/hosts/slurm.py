"""Reaching a host inside a Slurm allocation: one srun for each, whose step has the job's GPUs and IMEX channel."""

import os
import re
import subprocess

from mndiag.findings import Refusal
from mndiag.hosts.channel import Channel, ProcessChannel
from mndiag.request.hostlist import parse_host_list

# srun reads these as options. The job's shape must not be forced on a step of one task, nor its streams redirected.
_NOT_FOR_A_STEP = re.compile(
    r"SLURM_(GPUS|GPUS_PER_(TASK|SOCKET|NODE)|NTASKS_PER_\w+|CPUS_PER_(TASK|GPU)|TRES_(PER_TASK|BIND)|GPU_BIND|GRES"
    r"|DISTRIBUTION|HOSTFILE|LABELIO|STD(IN|OUT|ERR)MODE|UNBUFFEREDIO|EXACT|EXCLUSIVE)"
    r"|SRUN_(INPUT|OUTPUT|ERROR|CPUS_PER_TASK)"
)
_JOB_ENDED = re.compile(
    r"CANCELLED AT|Job step aborted|has been revoked|has expired|Force Terminated|already completing"
)
# What srun says that explains nothing.
IDLE_REMARK = re.compile(r"srun: (error: .*: Exited with exit code|.* cpu binding)")
_ANSWER_LIMIT_S = 60


def _ask(*command: str) -> str:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ANSWER_LIMIT_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Refusal("slurm-failed", f"Cannot ask Slurm which GPUs the job has: {error}.") from error
    if done.returncode != 0:
        raise Refusal("slurm-failed", f"Cannot ask Slurm which GPUs the job has: {done.stderr.strip()[-300:]}.")
    return done.stdout


def gpus_of_job(job: str, nodes: str) -> dict[str, int]:
    """From `scontrol --details show job` and sinfo's names and GRES. Hosts on which Slurm knows no GPU are left out."""
    counts = {name: 0 for name, gres in re.findall(r"^(\S+) (.*)", nodes, re.M) if re.search(r"(^|,)gpu\b", gres)}
    for names, gres in re.findall(r"^\s+Nodes=(\S+) .*GRES=(.*)", job, re.M):
        count = sum(map(int, re.findall(r"(?:^|,)gpu(?::[^:(,]+)?:(\d+)(?=\(|,|\s|$)", gres)))
        counts |= {host.name: count for host in parse_host_list(names, "the Slurm job") if count}
    return counts


def allocated_gpus() -> dict[str, int]:
    """A step inherits the job's way of asking for GPUs, which may give it a task's share, none, or too many."""
    job = _ask("scontrol", "--details", "show", "job", os.environ["SLURM_JOB_ID"])
    return gpus_of_job(job, _ask("sinfo", "--all", "-hN", f"--nodes={os.environ['SLURM_JOB_NODELIST']}", "-o", "%N %G"))


def open_srun(host: str, script: str, gpus: int = 0) -> Channel:
    options = ["--nodes=1", "--ntasks=1", f"--nodelist={host}", "--overlap", "--whole", "--cpu-bind=none", "--mpi=none"]
    options += [f"--gpus={gpus}"] * bool(gpus)
    environment = {name: value for name, value in os.environ.items() if not _NOT_FOR_A_STEP.fullmatch(name)}
    return ProcessChannel(["srun", *options, "--job-name=mndiag", "--chdir=/", "/bin/sh", "-c", script], environment)


def why_the_job_ended(complaints: str) -> str | None:
    """From what srun said as it ended, if the cause was scancel or the time limit and not the host."""
    if not _JOB_ENDED.search(complaints) or "NODE FAILURE" in complaints:
        return None
    return "the Slurm job reached its time limit" if "TIME LIMIT" in complaints else "the Slurm job was ended"
