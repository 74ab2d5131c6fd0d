"""Reaching a host inside a Slurm allocation: one srun for each, whose step has the job's GPUs and IMEX channel."""

import os
import re

from mndiag.hosts.channel import Channel, ProcessChannel

# srun reads these as options. The job's shape must not be forced on a step of one task, nor its streams redirected.
_NOT_FOR_A_STEP = re.compile(
    r"SLURM_(GPUS|GPUS_PER_(TASK|SOCKET)|NTASKS_PER_\w+|CPUS_PER_(TASK|GPU)|TRES_(PER_TASK|BIND)|GPU_BIND|DISTRIBUTION"
    r"|HOSTFILE|LABELIO|STD(IN|OUT|ERR)MODE|UNBUFFEREDIO|EXACT|EXCLUSIVE)|SRUN_(INPUT|OUTPUT|ERROR|CPUS_PER_TASK)"
)
_JOB_ENDED = re.compile(
    r"CANCELLED AT|Job step aborted|has been revoked|has expired|Force Terminated|already completing"
)
# What srun says that explains nothing.
IDLE_REMARK = re.compile(r"srun: (error: .*: Exited with exit code|.* cpu binding)")


def open_srun(host: str, script: str) -> Channel:
    options = ["--nodes=1", "--ntasks=1", f"--nodelist={host}", "--overlap", "--whole", "--cpu-bind=none", "--mpi=none"]
    environment = {name: value for name, value in os.environ.items() if not _NOT_FOR_A_STEP.fullmatch(name)}
    return ProcessChannel(["srun", *options, "--job-name=mndiag", "--chdir=/", "/bin/sh", "-c", script], environment)


def why_the_job_ended(complaints: str) -> str | None:
    """From what srun said as it ended, if the cause was scancel or the time limit and not the host."""
    if not _JOB_ENDED.search(complaints) or "NODE FAILURE" in complaints:
        return None
    return "the Slurm job reached its time limit" if "TIME LIMIT" in complaints else "the Slurm job was ended"
