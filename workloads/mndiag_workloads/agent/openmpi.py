"""How Open MPI is started. One spelling of each option serves both 4.1 and 5."""

import os
import shlex
import sys
from pathlib import Path

from mndiag_workloads.messages import StartMpirun

# Each host's agent names its own interpreter, since the installations may differ.
# `-m` imports from the working directory first, so that is the agent's private folder, which holds no module.
_RANK = 'cd "$MNDIAG_FOLDER" && exec "$MNDIAG_PYTHON" -m mndiag_workloads.rank'


def prefix(mpirun: str) -> str:
    return str(Path(mpirun).parent.parent)


def environment(folder: Path, sockets: tuple[str, ...]) -> dict[str, str]:
    # A scheduler's variables make mpirun take its slots from there, and bypass the relay.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    # Ranks choose by UUID among all of the host's GPUs.
    inherited.pop("CUDA_VISIBLE_DEVICES", None)
    ours = {
        "TMPDIR": str(folder),
        "MNDIAG_FOLDER": str(folder),
        "MNDIAG_PYTHON": sys.executable,
        "MNDIAG_AGENT_SOCKETS": os.pathsep.join(sockets),
    }
    # Only a rank's main thread calls MPI, which then takes no locks.
    return {"HOME": str(folder)} | inherited | ours | {"MPI4PY_RC_THREAD_LEVEL": "funneled"}


def write_relay(folder: Path, socket: str) -> str:
    """The command for `plm_rsh_agent`, which is split at spaces and so cannot name just any path."""
    script = folder / "relay.sh"
    command = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("relay.py")), socket])
    script.write_text(f'exec {command} "$@"\n')
    return f"/bin/sh {script}"


def mpirun_command(mpirun: str, order: StartMpirun, relay: str) -> list[str]:
    settings = {
        "plm_rsh_agent": relay,
        "plm_rsh_no_tree_spawn": "1",
        # With attached sessions, more daemons than this is fatal.
        "plm_rsh_num_concurrent": str(max(len(order.slots), 128)),
        # Only small notes travel. Probing for faster transports would cost a second a launch.
        "pml": "ob1",
        "btl": "self,vader,tcp" if len(order.slots) > 1 else "self,vader",
        "coll": "basic,libnbc",
        "osc": "sm",
        "smsc": "^cma",
        "accelerator": "null",
        # The ranks do their own waiting.
        "mpi_yield_when_idle": "0",
    }
    for layer in ("oob", "btl"):
        chosen = any(
            f"{family}_MCA_{layer}_tcp_if_{verb}" in os.environ
            for family in ("OMPI", "PRTE")
            for verb in ("include", "exclude")
        )
        if order.networks and (order.explicit or not chosen):
            settings[f"{layer}_tcp_if_include"] = ",".join(order.networks)
    return [
        mpirun,
        *(["--allow-run-as-root"] if os.geteuid() == 0 else []),
        *("--bind-to", "none", "--map-by", "slot", "--leave-session-attached"),
        *("-H", ",".join(f"{label}:{count}" for label, count in order.slots)),
        *("-n", str(sum(count for _, count in order.slots))),
        *(word for name, value in settings.items() for word in ("--mca", name, value)),
        *("/bin/sh", "-c", _RANK),
    ]
