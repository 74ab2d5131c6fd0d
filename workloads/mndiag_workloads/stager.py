"""The host's side of `mndiag stage`. The head sends this file's text, so it has the standard library only.

Under the user's cache, each kind of host gets a virtual environment, built aside and renamed into
place. A link named for the host points to it, since one home directory may serve unlike hosts.
"""

import contextlib
import ctypes
import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import venv
from pathlib import Path
from typing import Any

MARKER = "mndiag-stager "
_ABANDONED_AFTER_S = 3600
_CHECK = "import mpi4py, mndiag_workloads.agent.session, mndiag_workloads.gpu.cuda, mndiag_workloads.probe.nvml"


def _say(**answer: Any) -> None:
    print(f"\n{MARKER}{json.dumps(answer)}", flush=True)


def _cuda_major() -> int | None:
    with contextlib.suppress(OSError, AttributeError):
        nvml, version = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_int()
        if nvml.nvmlInitWithFlags(0) == 0 and nvml.nvmlSystemGetCudaDriverVersion_v2(ctypes.byref(version)) == 0:
            return version.value // 1000
    return None


def _open_mpi() -> str | None:
    """The version of the library that mpi4py would load, if it is a usable Open MPI."""
    for name in filter(None, (os.environ.get("MPI4PY_LIBMPI"), "libmpi.so", "libmpi.so.40")):
        with contextlib.suppress(OSError, AttributeError, ValueError):
            text = ctypes.create_string_buffer(8192)
            ctypes.CDLL(name).MPI_Get_library_version(text, ctypes.byref(ctypes.c_int()))
            version = text.value.decode().partition(",")[0].removeprefix("Open MPI v")
            return version if tuple(map(int, version.split(".")[:2])) >= (4, 1) else None
    return None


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
    venv.create(environment, symlinks=True)
    packages = environment / "lib" / f"python{sys.version_info.major}.{sys.version_info.minor}" / "site-packages"
    places = {"purelib": packages, "platlib": packages, "data": environment}
    places |= {"scripts": environment / "bin", "headers": environment / "include"}
    scheme = {name: str(path) for name, path in places.items()}
    for wheel in (work / "wheels").iterdir():
        with WheelFile.open(wheel) as source:
            install(source, SchemeDictionaryDestination(scheme, str(final / "bin/python"), "posix"), {})
    (work / "mndiag_workloads").rename(packages / "mndiag_workloads")
    checked = subprocess.run(
        [environment / "bin/python", "-I", "-c", _CHECK], capture_output=True, text=True, check=False
    )
    if checked.returncode != 0:
        raise OSError(f"the staged copy does not import: {checked.stderr.strip().splitlines()[-1:]}")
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


def main(release: str) -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mndiag")
    _say(
        machine=platform.machine(),
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        glibc=platform.libc_ver()[1],
        cuda_major=_cuda_major(),
        open_mpi=_open_mpi(),
        staged=[path.parent.parent.name for path in (cache / release).glob("[!.]*/bin/python") if path.exists()],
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
        sys.exit(f"mndiag stage: {error}")
    _say(path=str(cache))


if __name__ == "__main__":
    main(sys.argv[1])
