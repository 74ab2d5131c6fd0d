"""The environment in which Open MPI runs. The probe and the launch both get theirs here.

It is the login's environment, without anything that the site or a scheduler has to say to MPI.
"""

import os
import re
from pathlib import Path

from mndiag_workloads.mpi_libraries import find_libmpi, unshadowed_search_path
from mndiag_workloads.wire import as_text

_DROPPED = re.compile(
    # Open MPI and its parts.
    r"OMPI|OPAL_|ORTE_|PRTE|PMIX?_|HWLOC_|MPIEXEC_|MPI4PY_RC_"
    # Schedulers. Their components are switched off too, but some code outside those reads these.
    r"|SLURMD?_|PBS_|LS[BF]_|ALPS_|PALS_|FLUX_|COBALT_"
    # Ranks choose by UUID among all of the host's GPUs, and must be able to queue work without waiting for it.
    r"|CUDA_VISIBLE_DEVICES$|CUDA_LAUNCH_BLOCKING$"
)
# An Open MPI that was moved after it was built finds its files through these.
_LOCATION = re.compile(
    r"(OPAL|PRTE|PMIX)_(\w*PREFIX|(BIN|LIB|LIBEXEC|DATA|DATAROOT|PKGLIB|PKGDATA|DEST)DIR)"
    r"|OMPI_PRTERUN|\w+_MCA_mca_(base_)?component_path"
)
_FIXED = {
    # Read no files of settings, not even the system's override file.
    "OMPI_MCA_mca_base_param_files": "none",
    "PMIX_MCA_mca_base_param_files": "none",
    # The plainest choices. Sites set these where the defaults fail, as in containers or without munge.
    "PMIX_MCA_gds": "hash",
    "PMIX_MCA_psec": "native",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    # hwloc need not open GPUs or X displays, which can hang.
    "HWLOC_COMPONENTS": "-gl,-opencl,-cuda,-nvml",
    # Only a rank's main thread calls MPI, which then takes no locks.
    "MPI4PY_RC_THREAD_LEVEL": "funneled",
}


def rank_environment(folder: Path) -> dict[str, str]:
    """The environment of a process that loads the MPI library. `folder` is the agent's private folder."""
    variables = {name: value for name, value in os.environ.items() if not _DROPPED.match(name)}
    libmpi, prefix = find_libmpi(), os.environ.get("OPAL_PREFIX")
    # The prefix of another Open MPI, as `module load` leaves it, would break this one.
    if prefix and libmpi and libmpi.is_relative_to(os.path.realpath(prefix)):
        variables |= {name: value for name, value in os.environ.items() if _LOCATION.fullmatch(name)}
    search_path = unshadowed_search_path(libmpi, folder)
    if libmpi and as_text(str(libmpi)) != str(libmpi):
        # mpi4py searches with ctypes, which fails on a path that is not UTF-8. The loader itself does not mind.
        variables["MPI4PY_MPIABI"] = "openmpi"
        search_path.insert(0, str(libmpi.parent))
    variables["LD_LIBRARY_PATH"] = os.pathsep.join(search_path)
    variables["HOME"] = variables.get("HOME") or str(folder)
    variables["PATH"] = os.pathsep.join(filter(None, (variables.get("PATH"), os.defpath)))
    # The system's settings and default host file are looked for in the private folder, which has none.
    private = ("TMPDIR", "OPAL_SYSCONFDIR", "PRTE_SYSCONFDIR", "PMIX_SYSCONFDIR")
    return variables | _FIXED | dict.fromkeys(private, str(folder))


def launcher_environment(folder: Path) -> dict[str, str]:
    """The environment of mpirun and its daemons. Only another HOME keeps version 5 from the user's files."""
    return rank_environment(folder) | {"HOME": str(folder)}
