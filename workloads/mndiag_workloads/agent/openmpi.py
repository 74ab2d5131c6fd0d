"""How Open MPI is started. One spelling of each option serves both 4.1 and 5."""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from mndiag_workloads.messages import StartDaemon, StartMpirun
from mndiag_workloads.mpi_environment import launcher_environment, rank_environment
from mndiag_workloads.mpi_settings import DAEMON_EXCLUDE, DAEMON_INCLUDE, RANK_INCLUDE

# Each host's agent writes its own script, since the hosts' installations and interfaces may differ.
_RANK = '. "$MNDIAG_FOLDER/rank.sh"'
_SCHEDULERS = "slurm,tm,pbs,lsf,gridengine,alps,pals,flux,jsm,moab"
_SETTINGS = {
    "plm_rsh_no_tree_spawn": "1",
    # The hosts come from -H and are reached through the relay, whichever scheduler's job this is.
    "ras": f"^{_SCHEDULERS}",
    "plm": f"^{_SCHEDULERS}",
    "plm_rsh_disable_qrsh": "1",
    "plm_rsh_disable_llspawn": "1",
    # Only small notes travel. Probing for faster transports would cost a second a launch.
    "pml": "ob1",
    "coll": "basic,libnbc",
    "osc": "sm",
    "smsc": "^cma",
    "accelerator": "null",
    # The ranks do their own waiting.
    "mpi_yield_when_idle": "0",
}
# Settings that are read before the command line is, or that version 5 does not accept there.
_EARLY_SETTINGS = {
    "OMPI_MCA_schizo": f"^{_SCHEDULERS},singularity",
    # Open MPI 5 would refuse to connect a public address to a private one, or to follow some routes.
    "OMPI_MCA_opal_net_private_ipv4": "0.0.0.0/0",
    "PMIX_MCA_pmix_net_private_ipv4": "0.0.0.0/0",
    "OMPI_MCA_reachable": "weighted",
    # The hosts' labels are in no name server, and asking a slow one delays the launch.
    "OMPI_MCA_if_base_do_not_resolve": "1",
}
_DAEMONS = ("orted", "prted")
_DAEMON_INCLUDE_NAMES = (DAEMON_INCLUDE, "prte_if_include")


def prefix(mpirun: str) -> str:
    return str(Path(mpirun).parent.parent)


def environment(folder: Path, sockets: tuple[str, ...]) -> dict[str, str]:
    """The environment of mpirun or a daemon, which its ranks inherit."""
    ours = {"MNDIAG_FOLDER": str(folder), "MNDIAG_AGENT_SOCKETS": os.pathsep.join(sockets)}
    return launcher_environment(folder) | _EARLY_SETTINGS | ours


def write_rank_script(folder: Path, host_settings: Mapping[str, str]) -> None:
    """Write what a rank on this host runs. It undoes what mpirun passes on from the first host."""
    own = rank_environment(folder)
    variables = {name: own[name] for name in ("HOME", "LD_LIBRARY_PATH")}
    variables |= {f"OMPI_MCA_{name}": value for name, value in host_settings.items()}
    lines = [
        *(shlex.join(["export", f"{name}={value}"]) for name, value in variables.items()),
        # A site's wrapper around mpirun may have set them again.
        "unset CUDA_LAUNCH_BLOCKING CUDA_VISIBLE_DEVICES",
        # `-m` imports from the working directory first. The private folder holds no module.
        'cd "$MNDIAG_FOLDER" || exit',
        shlex.join(["exec", sys.executable, "-m", "mndiag_workloads.rank"]),
    ]
    (folder / "rank.sh").write_bytes(os.fsencode("\n".join(lines) + "\n"))


def write_relay(folder: Path, socket: str) -> str:
    """The command for `plm_rsh_agent`, which is split at spaces and so cannot name just any path."""
    script = folder / "relay.sh"
    command = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("relay.py")), socket])
    script.write_bytes(os.fsencode(f'exec {command} "$@"\n'))
    return f"/bin/sh {script}"


def mpirun_command(
    mpirun: str, order: StartMpirun, relay: str, host_settings: Mapping[str, str] | None = None
) -> list[str]:
    """The command that starts the job. `host_settings` are this host's interface and ports."""
    settings = _SETTINGS | {
        "plm_rsh_agent": relay,
        # With attached sessions, more daemons than this is fatal.
        "plm_rsh_num_concurrent": str(max(len(order.slots), 128)),
        "btl": "self,vader,tcp" if len(order.slots) > 1 else "self,vader",
    }
    if order.networks:
        settings |= dict.fromkeys((DAEMON_INCLUDE, RANK_INCLUDE), ",".join(order.networks))
    settings |= {name: value for name, value in (host_settings or {}).items() if name.startswith("oob_")}
    if DAEMON_INCLUDE in settings:
        settings.pop(DAEMON_EXCLUDE, None)
    return [
        mpirun,
        *(["--allow-run-as-root"] if os.geteuid() == 0 else []),
        *("--bind-to", "none", "--map-by", "slot", "--leave-session-attached"),
        *("-H", ",".join(f"{label}:{count}" for label, count in order.slots)),
        *("-n", str(sum(count for _, count in order.slots))),
        *(word for name, value in settings.items() for word in ("--mca", name, value)),
        *("/bin/sh", "-c", _RANK),
    ]


def daemon_command(mpirun: str, order: StartDaemon, host_settings: Mapping[str, str]) -> list[str]:
    """The daemon that mpirun asks for, with this host's installation and interface in place of the first host's.

    mpirun writes a line for the user's login shell, which may be csh. So only the daemon's arguments
    and the installation's variables are taken from it.
    """
    daemon = re.search(rf"([^\s;]*\b(?:{'|'.join(_DAEMONS)})) +(-.*)", order.command)
    if daemon is None:
        raise ValueError(f"no MPI daemon in {order.command!r}")
    beside_mpirun = Path(mpirun).with_name(Path(daemon[1]).name)
    # For ksh and plain sh, the whole line is in parentheses.
    arguments = shlex.split(daemon[2].removesuffix(")"))
    for index, word in enumerate(arguments[:-1]):
        if word in _DAEMON_INCLUDE_NAMES:
            arguments[index + 1] = host_settings.get(DAEMON_INCLUDE, arguments[index + 1])
    relocated = re.findall(rf"(\w+_PREFIX)[= ]{re.escape(order.prefix)} ?;", order.command)
    variables = [f"{name}={prefix(mpirun)}" for name in relocated]
    return ["env", *variables, str(beside_mpirun) if beside_mpirun.exists() else daemon[1], *arguments]
