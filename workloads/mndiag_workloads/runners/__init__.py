"""Runners: the half of a diagnostic that runs on the hosts, in one process for each GPU."""

import math
from collections.abc import Callable, Mapping
from typing import Protocol

from mndiag_workloads.gpu.seam import GpuError
from mndiag_workloads.messages import Briefing, Failure, TrialOutcome
from mndiag_workloads.trials import Trial
from mndiag_workloads.wire import as_text

# Gives every member of the trial this member's note, and returns all notes in the order of the members.
# It waits for all of them, so it is also a barrier.
Exchange = Callable[[bytes], list[bytes]]


class MemberLeft(BaseException):
    """A member has left the trial, so this one ends it with no outcome. `except Exception` lets it through."""


def outcome_of(
    trial: int, gpu: str, readings: Mapping[str, float | str], failure: Failure | None = None
) -> TrialOutcome:
    """Sort a runner's readings into metrics and facts."""
    facts = {str(name): as_text(value) for name, value in readings.items() if isinstance(value, str)}
    metrics = {str(name): float(value) for name, value in readings.items() if not isinstance(value, str)}
    if not all(map(math.isfinite, metrics.values())):
        raise ValueError(f"a metric is not a finite number: {metrics}")
    return TrialOutcome(trial, gpu, metrics, failure, facts)


class TrialError(GpuError):
    """A failure that keeps the readings which were taken before it."""

    def __init__(self, error: GpuError, readings: Mapping[str, float | str]) -> None:
        super().__init__(error.step, error.error, error.detail, sticky=error.sticky)
        self.readings = readings


class Runner(Protocol):
    """Runs trials on one GPU. Any method may raise GpuError. Another exception is not held against the GPU."""

    def __init__(self, briefing: Briefing) -> None:
        """Open the GPU whose UUID is `briefing.assignment.uuid`."""

    def run(self, trial: Trial, exchange: Exchange) -> Mapping[str, float | str]:
        """Do this GPU's part, and return its readings. Numbers are metrics, and texts are facts such as a version."""

    def close(self) -> None:
        """Free the GPU."""
