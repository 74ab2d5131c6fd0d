"""Load libnccl and its bindings, and find out which file and version that was."""

import ctypes
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from mndiag_workloads.gpu.seam import GpuError
from mndiag_workloads.trials import NOT_SET_UP
from mndiag_workloads.wire import as_text

_OLDEST = (2, 18)
_SONAME = "libnccl.so.2"
_CURE = "Run `mndiag stage --with nccl`, or install mndiag's nccl-cu13 or nccl-cu12 extra in the host's Python"
_LIBRARY_CURE = f"{_CURE}. To use the site's own NCCL, give its path in -p nccl.library"


class Library(NamedTuple):
    # The module nccl.bindings.nccl.
    bindings: Any
    file: str
    version: tuple[int, int, int]

    @property
    def version_text(self) -> str:
        return ".".join(map(str, self.version))


def not_set_up(cause: str, cure: str) -> GpuError:
    return GpuError("open", NOT_SET_UP, as_text(f"{cause.rstrip('. ')}. {cure}"))


def _mapped_files() -> dict[range, str]:
    """This process's files, by the addresses at which they are mapped."""
    lines = os.fsdecode(Path("/proc/self/maps").read_bytes())
    found = re.findall(r"^(\w+)-(\w+) [^/\n]*(/.*)$", lines, re.MULTILINE)
    return {range(int(start, 16), int(end, 16)): file for start, end, file in found}


def _open(name: str) -> str:
    """Load a libnccl, and return the path of its file."""
    try:
        # The bindings look among the global symbols before they search for a file.
        function = ctypes.CDLL(name, os.RTLD_GLOBAL).ncclGetVersion
    except (OSError, AttributeError) as error:
        raise not_set_up(f"{name} cannot be loaded as NCCL: {error}", "Check -p nccl.library") from error
    address = ctypes.cast(function, ctypes.c_void_p).value
    return next(file for addresses, file in _mapped_files().items() if address in addresses)


def _other_copies(file: str | None) -> list[str]:
    return sorted({each for each in _mapped_files().values() if "/libnccl.so" in each and each != file})


def load(named: str | None) -> Library:
    """Load the named library. With no name, the bindings take the wheel's if it is installed, and else the system's."""
    file = _open(named) if named else None
    try:
        from nccl.bindings import nccl
    except ImportError as error:
        raise not_set_up(f"nccl4py, NCCL's Python bindings, cannot be imported: {error}", _CURE) from error
    try:
        code = nccl.get_version()
    except Exception as error:
        # The bindings' errors for a missing file and for a missing function have no other base in common.
        reason = str(error).partition("\n")[0][:120]
        raise not_set_up(f"No usable {_SONAME} was found ({reason})", _LIBRARY_CURE) from error
    file = file or _open(_SONAME)
    if others := _other_copies(file):
        raise not_set_up(f"Both {file} and {others[0]} are loaded", "Remove one of them from LD_PRELOAD or the host")
    # Up to 2.8, the code had one digit fewer.
    major, rest = divmod(code, 10000 if code >= 20900 else 1000)
    library = Library(nccl, file, (major, *divmod(rest, 100)))
    if library.version < _OLDEST:
        cause = f"{file} is NCCL {library.version_text}, and mndiag needs {_OLDEST[0]}.{_OLDEST[1]} or later"
        raise not_set_up(cause, _LIBRARY_CURE)
    return library
