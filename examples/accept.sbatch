#!/bin/sh
# Accept one rack under Slurm: sbatch --nodelist='node[01-18]' examples/accept.sbatch
#SBATCH --job-name=mndiag
#SBATCH --nodes=18
#SBATCH --gres=gpu:4
# Without this, Slurm may confine all of a host's ranks to one core.
#SBATCH --exclusive
#SBATCH --time=20

# With no host list, mndiag takes the allocation's hosts and starts its agents with srun.
# exec lets scancel and the time limit reach mndiag itself, which then writes what it has.
exec mndiag accept --expect-gpus $((SLURM_JOB_NUM_NODES * 4)) --junit "mndiag-$SLURM_JOB_ID.xml" "$@"
