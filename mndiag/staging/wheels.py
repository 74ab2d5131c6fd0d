"""The wheels that each kind of host needs, fetched on the head with its own pip."""

import re
import shlex
import subprocess
import sys
import tarfile
from importlib import metadata
from pathlib import Path
from typing import Annotated

import installer
import msgspec

from mndiag.hosts.reach import workload_files
from mndiag_workloads.wire import Record

_ON_HOSTS = ("mpi4py", "msgspec", "nvidia-ml-py", "psutil")
_OLDEST_GLIBC_MINOR = 17
_Version = Annotated[str, msgspec.Meta(pattern=r"^[0-9]\.[0-9]{1,2}\Z")]


class HostFacts(Record, frozen=True):
    machine: Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9_]{1,20}\Z")]
    python: _Version
    glibc: _Version
    cuda_major: int | None
    open_mpi: str | None
    staged: tuple[str, ...]


class Flavour(Record, frozen=True):
    """Hosts of one flavour take the same files."""

    machine: str
    python: str
    glibc: str
    extras: tuple[str, ...]

    @property
    def name(self) -> str:
        return "-".join((self.machine, f"py{self.python}", f"glibc{self.glibc}", *self.extras))


class NoWheels(Exception):
    pass


def _requirements(extras: tuple[str, ...]) -> list[str]:
    """From mndiag's own metadata, so that the ranges stand in one place."""
    wanted = []
    for line in metadata.requires("mndiag") or ():
        requirement, _, marker = line.partition(";")
        extra = re.search(r"extra == .(\w+)", marker)
        if extra[1] in extras if extra else requirement.startswith(_ON_HOSTS):
            wanted.append(requirement.strip())
    return wanted


def _pip_arguments(flavour: Flavour) -> list[str]:
    # pip takes each platform tag literally, so every glibc that the host can run is spelled out.
    minors = range(int(flavour.glibc.partition(".")[2]), _OLDEST_GLIBC_MINOR - 1, -1)
    platforms = [*(f"manylinux_2_{minor}" for minor in minors), "manylinux2014", "manylinux2010", "manylinux1"]
    return [
        *("download", "--only-binary=:all:", f"--python-version={flavour.python}", "--implementation=cp"),
        *(f"--platform={platform}_{flavour.machine}" for platform in platforms),
        *_requirements(flavour.extras),
    ]


def filling_command(flavour: Flavour, wheelhouse: str) -> str:
    return shlex.join(["pip", *_pip_arguments(flavour), "--dest", wheelhouse])


def build_archive(flavour: Flavour, wheelhouse: str | None, folder: Path) -> Path:
    wheels = folder / flavour.name
    source = ["--no-index", "--find-links", str(Path(wheelhouse).resolve())] if wheelhouse else []
    command = [
        sys.executable,
        "-m",
        "pip",
        *_pip_arguments(flavour),
        "--quiet",
        "--no-input",
        "--dest",
        str(wheels),
        *source,
    ]
    fetched = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if fetched.returncode != 0:
        raise NoWheels("".join(fetched.stderr.strip().splitlines()[-1:]).removeprefix("ERROR: "))
    tools = Path(installer.__file__).parent
    files = {f"wheels/{path.name}": path for path in wheels.iterdir()}
    files |= {f"tools/installer/{path.relative_to(tools)}": path for path in tools.rglob("*.py")}
    files |= {f"mndiag_workloads/{name}": path for name, path in workload_files().items()}
    with tarfile.open(archive := folder / f"{flavour.name}.tar", "w", dereference=True) as tar:
        for name, path in files.items():
            tar.add(path, name)
    return archive
