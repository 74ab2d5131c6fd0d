"""Trials: the units of work of every diagnostic except `bandwidth`, whose units are copies."""

from typing import Any

from mndiag_workloads.wire import Record

# The runner has a bug, or is not installed. That says nothing about the GPU.
RUNNER_FAILED = "RUNNER_FAILED"


class Trial(Record, frozen=True):
    """One measurement on one GPU, a pair or a group. Each member reports metrics or a failure."""

    name: str
    members: tuple[str, ...]
    # For the runner. The values must be fit for JSON.
    settings: dict[str, Any] = {}  # noqa: RUF012 - msgspec copies empty defaults
    # How long it should take. It counts as hung when it has overrun this by the step timeout.
    expected_s: float = 0.0


class TrialTurn(Record, frozen=True):
    """A trial as it is dealt to its members."""

    id: int
    trial: Trial
    ranks: tuple[int, ...]
