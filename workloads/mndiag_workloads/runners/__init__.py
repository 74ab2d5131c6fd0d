"""Runners: the half of a diagnostic that runs on the hosts, in one process for each GPU."""

from collections.abc import Callable, Mapping
from typing import Protocol

from mndiag_workloads.messages import Briefing
from mndiag_workloads.trials import Trial

# Gives every member of the trial this member's note, and returns all notes in the order of the members.
# It waits for all of them, so it is also a barrier.
Exchange = Callable[[bytes], list[bytes]]


class Runner(Protocol):
    """Runs trials on one GPU. Any method may raise GpuError. Another exception is not held against the GPU."""

    def __init__(self, briefing: Briefing) -> None:
        """Open the GPU whose UUID is `briefing.assignment.uuid`."""

    def run(self, trial: Trial, exchange: Exchange) -> Mapping[str, float]:
        """Do this GPU's part, and return its metrics. Their names should carry their units."""

    def close(self) -> None:
        """Free the GPU."""
