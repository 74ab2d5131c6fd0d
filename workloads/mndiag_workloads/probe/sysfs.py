"""Read sysfs, where any file may be absent, fail, or hold words in place of a number."""

import os
import re
from pathlib import Path

_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]{1,6})?(?!\S)")
_MOST_BYTES = 256


def root() -> Path:
    """Where sysfs is mounted. A container that has the host's sysfs elsewhere sets MNDIAG_SYSFS."""
    return Path(os.environ.get("MNDIAG_SYSFS") or "/sys")


def names_in(folder: Path) -> list[str]:
    """The names in a folder, sorted. There are none if it cannot be read."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def read_text(path: Path) -> str | None:
    """The start of a file without the space around it, or None if there is nothing to read."""
    try:
        with path.open("rb") as file:
            return file.read(_MOST_BYTES).decode(errors="replace").strip() or None
    except OSError:
        return None


def read_number(path: Path) -> float | None:
    """The number that a file starts with, as in `2.5 Gb/sec (1X SDR)`."""
    found = _NUMBER.match(read_text(path) or "")
    return float(found[0]) if found else None


def read_count(path: Path) -> int | None:
    """The whole number that a file holds. A counter may say `N/A (no PMA)` instead."""
    text = read_text(path) or ""
    return int(text) if text.isdecimal() and int(text) < 2**64 else None
