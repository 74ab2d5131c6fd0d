"""The host's side of `mndiag stage`.

The head sends the text of this file and of what it imports, so all of that may use only the standard library.

Under the user's cache, each kind of host gets a virtual environment, built aside and renamed into
place. A link named for the host points to it, since one home directory may serve unlike hosts.
"""

import contextlib
import ctypes
import glob
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import venv
from pathlib import Path
from typing import Any

from mndiag_workloads.mpi_environment import launcher_environment, rank_environment
from mndiag_workloads.wire import as_text

MARKER = "mndiag-stager "
_ABANDONED_AFTER_S = 3600
_CHECK = "import mpi4py, mndiag_workloads.agent.session, mndiag_workloads.gpu.cuda, mndiag_workloads.probe.nvml"
# Prints the version of the first of its arguments that is an MPI library, and then the files that are loaded.
# None stands for a library that LD_PRELOAD has loaded already.
_LOAD_MPI = """
import ctypes, os, sys
for path in (None, *sys.argv[1:]):
    try:
        get_version = ctypes.CDLL(path, os.RTLD_LAZY).MPI_Get_library_version
    except (OSError, AttributeError, UnicodeError):
        continue
    text = ctypes.create_string_buffer(8192)
    get_version(text, ctypes.byref(ctypes.c_int()))
    sys.stdout.buffer.write(b"\\n" + text.value + b"\\n" + open("/proc/self/maps", "rb").read())
    break
"""


def _say(**answer: Any) -> None:
    print(f"\n{MARKER}{json.dumps(answer)}", flush=True)


def _cuda_major() -> int | None:
    with contextlib.suppress(OSError, AttributeError):
        nvml, version = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_int()
        if nvml.nvmlInitWithFlags(0) == 0 and nvml.nvmlSystemGetCudaDriverVersion_v2(ctypes.byref(version)) == 0:
            return version.value // 1000
    return None


def _output_of(command: list[str], environment: dict[str, str]) -> str:
    """What a command prints, or nothing if it fails."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=20, check=True
        )
        return os.fsdecode(done.stdout)
    return ""


def _libmpi_candidates() -> list[str]:
    """What mpi4py would try to load, in a staged copy that has no Open MPI of its own."""
    paths = []
    for entry in os.environ.get("MPI4PY_LIBMPI", "").split(os.pathsep):
        place = os.path.expanduser(os.path.expandvars(entry))
        if place and not os.path.isdir(place):
            paths.append(place)
        else:
            paths += [os.path.join(place, name) for name in ("libmpi.so", "libmpi.so.12", "libmpi.so.40")]
    return paths


def _mpirun_candidates(maps: str) -> list[str]:
    """Where the probe looks for the mpirun that belongs to the library in this listing of /proc/self/maps."""
    libraries = {Path(path) for path in re.findall(r" (/.*/libmpi[.-][^/\n]*)$", maps, re.M)}
    folders = [prefix / "bin" for library in libraries for prefix in library.parents[1:4]]
    return [str(folder / name) for folder in folders for name in ("mpirun.openmpi", "mpirun")]


def _open_mpi(named_mpirun: str) -> str | None:
    """The version of the site's Open MPI, if it is 4.1 or later and has an mpirun of the same version.

    Both are tried in the environment that a run gives them.
    """
    with tempfile.TemporaryDirectory() as folder:
        said = _output_of(
            [sys.executable, "-I", "-c", _LOAD_MPI, *_libmpi_candidates()], rank_environment(Path(folder))
        )
        version = re.search(r"^Open MPI v((\d+)\.(\d+)\.\d+)", said, re.M)
        if version is None or (int(version[2]), int(version[3])) < (4, 1):
            return None
        environment = launcher_environment(Path(folder))
        for mpirun in [named_mpirun] if named_mpirun else _mpirun_candidates(said):
            answer = _output_of([mpirun, "--version"], environment)
            if version[1] in re.findall(r"\((?:Open MPI|OpenRTE)\) (\d+\.\d+\.\d+)", answer):
                return version[1]
    return None


def _is_noexec(folder: Path) -> bool:
    """Whether this folder is, or would be created, on a file system that is mounted noexec."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    return bool(os.statvfs(nearest).f_flag & os.ST_NOEXEC)


def _find(folder: Path, pattern: str) -> list[str]:
    """The paths that match, without hidden ones and broken links. A folder that cannot be read has none."""
    return list(filter(os.path.exists, glob.glob(os.path.join(glob.escape(str(folder)), pattern))))


def _unpack(folder: Path) -> None:
    with tarfile.open(fileobj=sys.stdin.buffer, mode="r|") as archive:
        for member in archive:
            if (source := archive.extractfile(member)) is not None:
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / member.name).open("wb") as file:
                    shutil.copyfileobj(source, file)


def _build(work: Path, final: Path) -> Path:
    """Hosts often lack pip, so the head has sent the `installer` library along."""
    sys.path.insert(0, str(work / "tools"))
    from installer import install
    from installer.destinations import SchemeDictionaryDestination
    from installer.sources import WheelFile

    environment = work / "environment"
    # venv writes the folder's path as UTF-8, which a home directory's need not be. Nothing reads what it writes there.
    descriptor = os.open(work, os.O_RDONLY)
    venv.create(f"/proc/self/fd/{descriptor}/{environment.name}", symlinks=True)
    os.close(descriptor)
    packages = environment / "lib" / f"python{sys.version_info.major}.{sys.version_info.minor}" / "site-packages"
    places = {"purelib": packages, "platlib": packages, "data": environment}
    places |= {"scripts": environment / "bin", "headers": environment / "include"}
    scheme = {name: str(path) for name, path in places.items()}
    for wheel in (work / "wheels").iterdir():
        with WheelFile.open(wheel) as source:
            install(source, SchemeDictionaryDestination(scheme, str(final / "bin/python"), "posix"), {})
    (work / "mndiag_workloads").rename(packages / "mndiag_workloads")
    checked = subprocess.run([environment / "bin/python", "-I", "-c", _CHECK], capture_output=True, check=False)
    if checked.returncode != 0:
        said = checked.stderr.decode(errors="backslashreplace").strip().splitlines()
        raise OSError(f"the staged copy does not import: {said[-1] if said else f'status {checked.returncode}'}")
    return environment


def _install(final: Path) -> None:
    final.parent.mkdir(parents=True, exist_ok=True)
    for old in final.parent.glob(".partial-*"):
        with contextlib.suppress(OSError):
            if time.time() - old.stat().st_mtime > _ABANDONED_AFTER_S:
                shutil.rmtree(old)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=final.parent) as work:
        _unpack(Path(work))
        environment = _build(Path(work), final)
        if final.exists() and not (final / "bin/python").exists():
            # The host's Python has been removed from under it.
            shutil.rmtree(final, ignore_errors=True)
        try:
            environment.rename(final)
        except OSError:
            # Another host that shares this home directory may have been quicker.
            if not (final / "bin/python").exists():
                raise


def _link(final: Path) -> None:
    link = final.parent / f"host-{platform.node()}"
    fresh = link.with_name(f".{link.name}-{os.getpid()}")
    fresh.symlink_to(final.name)
    fresh.replace(link)


def main(release: str, named_mpirun: str = "") -> None:
    # The script that starts this one has settled HOME and XDG_CACHE_HOME, as it does for the agent.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mndiag")
    links = {Path(link).name: Path(os.path.realpath(link)).name for link in _find(cache / release, "host-*")}
    _say(
        machine=platform.machine(),
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        glibc=platform.libc_ver()[1],
        cuda_major=_cuda_major(),
        open_mpi=_open_mpi(named_mpirun),
        staged=[Path(python).parent.parent.name for python in _find(cache / release, "*/bin/python")],
        flavour=links.pop(f"host-{platform.node()}", None),
        neighbours=sorted(set(links.values())),
        noexec=as_text(str(cache)) if _is_noexec(cache) else None,
    )
    if not (line := sys.stdin.buffer.readline()):
        return
    order = json.loads(line)
    try:
        if order["action"] == "remove":
            shutil.rmtree(cache, ignore_errors=True)
            if any(path.is_file() for path in cache.glob("*/*/bin/python")):
                raise OSError(f"cannot remove {cache}")
        else:
            if order["action"] == "install":
                _install(cache / release / order["flavour"])
            _link(cache / release / order["flavour"])
    except (OSError, tarfile.TarError) as error:
        # The head finds this line by its form, whatever a logout script prints after it.
        said = f"[Errno {error.errno}] {error.strerror}" if isinstance(error, OSError) and error.errno else error
        sys.exit(f"OSError: {said}, in {as_text(str(cache))}")
    _say(path=as_text(str(cache)))


if __name__ == "__main__":
    main(*sys.argv[1:])
