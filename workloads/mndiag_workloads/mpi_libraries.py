"""Finding the MPI library, and keeping LD_LIBRARY_PATH from replacing the libraries that came with it."""

import contextlib
import functools
import os
import re
import site
import subprocess
import sys
from pathlib import Path

_LIBMPI_NAMES = ("libmpi.so", "libmpi.so.12", "libmpi.so.40")
_PART_OF_MPI = re.compile(r"lib(mpi|open-pal|open-rte|prrte|pmix|fabric|hwloc|event|uc[mpst])[._-]")


def _search_path() -> list[str]:
    return [entry for entry in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if entry]


def _file_names(folder: Path | str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _in_loader_cache() -> list[str]:
    try:
        listing = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, timeout=20, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return re.findall(r"libmpi\.so\.40 .*=> (.*)", os.fsdecode(listing))


@functools.cache
def find_libmpi() -> Path | None:
    """The library that mpi4py will try first. It is not loaded, since it may not load until the path is fixed."""
    if named := os.environ.get("MPI4PY_LIBMPI"):
        places = [os.path.expanduser(os.path.expandvars(entry)) for entry in named.split(os.pathsep)]
    else:
        prefixes = [sys.prefix, site.USER_BASE if site.ENABLE_USER_SITE else None, sys.base_prefix]
        places = [f"{prefix}/lib" for prefix in prefixes if prefix not in (None, "/usr")]
    for place in places + _search_path():
        for path in (place, *(os.path.join(place, name) for name in _LIBMPI_NAMES)):
            if os.path.isfile(path):
                return Path(path).resolve()
    return next((Path(path).resolve() for path in _in_loader_cache()), None)


def unshadowed_search_path(libmpi: Path | None, scratch: Path) -> list[str]:
    """LD_LIBRARY_PATH without other copies of the libraries that are installed beside `libmpi`.

    A folder that has such a copy may also hold the NVIDIA driver. So it is not dropped, but replaced
    by a folder in `scratch` with links to its other files.
    """
    own_folders = [libmpi.parent, libmpi.parent / "openmpi"] if libmpi else []
    own = {name for folder in own_folders for name in _file_names(folder) if _PART_OF_MPI.match(name)}
    entries = []
    for number, entry in enumerate(_search_path()):
        names = set(_file_names(entry))
        if own.isdisjoint(names) or Path(entry).resolve() in own_folders:
            entries.append(entry)
            continue
        links = scratch / f"lib{number}"
        # The probe and every launch ask for the same links.
        with contextlib.suppress(FileExistsError):
            links.mkdir()
            for name in names - own:
                (links / name).symlink_to(os.path.abspath(os.path.join(entry, name)))
        entries.append(str(links))
    return entries
