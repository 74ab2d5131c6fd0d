"""The little state that a simulated rack shares between its processes."""

import os
import time


class Marks:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = folder

    def _path(self, *name: object) -> str:
        return os.path.join(self._folder, "-".join(map(str, ("mark", *name))).replace("/", "-")[-200:])

    def add(self, *name: object) -> bool:
        """True for the one process that sets it first."""
        try:
            open(self._path(*name), "x").close()
        except FileExistsError:
            return False
        return True

    def age_s(self, *name: object) -> float | None:
        return time.time() - os.path.getmtime(self._path(*name)) if self.has(*name) else None

    def has(self, *name: object) -> bool:
        return os.path.exists(self._path(*name))
