"""What a request holds of each diagnostic that is made of trials."""

from typing import Any

from mndiag_workloads.wire import Record


class Needs(Record, frozen=True):
    """What preflight must find before the diagnostic can run."""

    # One NVLink domain for all GPUs, with the fabric and IMEX up.
    fabric: bool = True
    # Free on each GPU.
    memory_mib: int = 0
    # Its time on a healthy rack. The run's deadline grows by this.
    seconds: int = 0


class DiagnosticRequest(Record, frozen=True):
    name: str
    # The -p items as the user gave them, for the commands that reports suggest.
    items: tuple[str, ...] = ()
    # The parsed parameters with their defaults, so that a later change of a default cannot change a stored verdict.
    spec: dict[str, Any] = {}  # noqa: RUF012 - msgspec copies empty defaults
    needs: Needs = Needs()
