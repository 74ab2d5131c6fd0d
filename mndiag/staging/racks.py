"""The head's record of which hosts were staged together, and with which Open MPI.

A replaced tray keeps its name but loses its files. When only that tray is staged, this record says what the rest of
its rack uses. The record is only a hint: every run compares the hosts' Open MPI itself.
"""

import contextlib
import hashlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec

from mndiag_workloads.wire import Record


class Rack(Record, frozen=True):
    # Each host, with the user that it was named with.
    users: dict[str, str | None]
    # The version of the site's Open MPI, or None for the wheel.
    site_mpi: str | None


class RackRecord:
    def __init__(self, ssh_config: str | None) -> None:
        # Under another SSH configuration, the same names may be other hosts.
        site = hashlib.sha256(os.fsencode(os.path.abspath(ssh_config) if ssh_config else "")).hexdigest()[:12]
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        self._path = Path(state, "mndiag", f"racks-{site}.json")
        self._racks: list[Rack] = []
        with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeError):
            self._racks = msgspec.json.decode(self._path.read_bytes(), type=list[Rack])

    def partly_covered(self, hosts: Collection[str]) -> list[Rack]:
        """The racks of which these hosts are a part, but not the whole."""
        return [rack for rack in self._racks if 0 < len(rack.users.keys() & hosts) < len(rack.users)]

    def remember(self, users: Mapping[str, str | None], site_mpi: str | None) -> None:
        """Record hosts that were staged together. They join their earlier rack if it uses the same Open MPI."""
        joined, others = dict(users), []
        for rack in self._racks:
            if rack.users.keys() <= users.keys():
                continue
            if rack.site_mpi == site_mpi and not rack.users.keys().isdisjoint(users):
                joined = rack.users | joined
            else:
                others.append(rack)
        self._save([*others, Rack(joined, site_mpi)])

    def forget(self, hosts: Collection[str]) -> None:
        """Drop the racks that have no staged host left."""
        self._save([rack for rack in self._racks if not rack.users.keys() <= set(hosts)])

    def _save(self, racks: list[Rack]) -> None:
        if racks == self._racks:
            return
        self._racks = racks
        # A head with a read-only home can still stage.
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_bytes(msgspec.json.encode(racks))
