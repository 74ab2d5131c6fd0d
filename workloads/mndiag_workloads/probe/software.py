"""The host's MPI, CUDA bindings and addresses."""

import ipaddress
import os
import re
import socket
import subprocess
from pathlib import Path

import psutil

from mndiag_workloads.host_report import Mpi


def _version_of(mpirun: Path) -> str | None:
    try:
        said = subprocess.run(
            [mpirun, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=20, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.search(rb"\((?:Open MPI|OpenRTE)\) (\d+\.\d+\.\d+)", said.stdout)
    return match[1].decode() if match else None


def read_mpi(named_mpirun: str | None) -> Mpi:
    """The library that mpi4py loads, and the mpirun that belongs to it: any other hangs."""
    try:
        import mpi4py

        mpi4py.rc.initialize = False
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        return Mpi(error=f"mpi4py cannot load an MPI library: {str(error).splitlines()[0]}")
    vendor, numbers = MPI.get_vendor()
    version = ".".join(map(str, numbers))
    if vendor != "Open MPI" or numbers < (4, 1):
        return Mpi(error=f"mpi4py loads {vendor} {version}, not Open MPI 4.1 or later")
    if named_mpirun:
        candidates = [Path(named_mpirun)]
    else:
        mapped = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
        libraries = [Path(path) for path in mapped if re.search(r"/libmpi[.-][^/]*$", path)]
        folders = [prefix / "bin" for library in libraries for prefix in library.parents[1:4]]
        candidates = [folder / name for folder in folders for name in ("mpirun.openmpi", "mpirun")]
    for mpirun in candidates:
        if _version_of(mpirun) == version:
            return Mpi(version, str(mpirun))
    where = f"at {named_mpirun}" if named_mpirun else "beside the library"
    return Mpi(version, error=f"mpi4py loads Open MPI {version}, but no mpirun of that version is {where}")


def bindings_major() -> int | None:
    from importlib import metadata

    try:
        return int(metadata.version("cuda-bindings").partition(".")[0])
    except metadata.PackageNotFoundError:
        return None


def _default_route_interfaces() -> list[str]:
    rows = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    return [name for name, destination, *_ in rows if destination == "00000000"]


def addresses() -> tuple[str, ...]:
    """First those that are known to lead somewhere: the one that SSH came in on, then the default route's."""
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    reached_at, routed = os.environ.get("SSH_CONNECTION", "").split()[2:3], _default_route_interfaces()
    found = [
        ([entry.address] != reached_at, name not in routed, ipaddress.IPv4Interface(f"{entry.address}/{entry.netmask}"))
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if name.partition(":")[0] in up and entry.family == socket.AF_INET and entry.netmask
    ]
    return tuple(str(interface) for _, _, interface in sorted(found) if not interface.is_loopback)
