"""The little state that a simulated rack shares between its processes."""

from pathlib import Path


class Marks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, *name: object) -> Path:
        return self._folder / "-".join(map(str, ("mark", *name))).replace("/", "-")[-200:]

    def add(self, *name: object) -> bool:
        """True for the one process that sets it first."""
        try:
            self._path(*name).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def has(self, *name: object) -> bool:
        return self._path(*name).exists()
