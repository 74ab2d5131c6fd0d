"""What a rank needs of a GPU. The CUDA back end and the simulated one both provide it."""

from typing import Literal, Protocol

from mndiag_workloads.messages import MISMATCH, Step
from mndiag_workloads.testcases import Copy
from mndiag_workloads.wire import Record

Role = Literal["source", "destination"]


class GpuError(Exception):
    def __init__(self, step: Step, error: str, detail: str = "", *, sticky: bool = False) -> None:
        super().__init__(f"{error} at {step}: {detail}")
        self.step: Step = step
        self.error = error
        self.detail = detail
        self.sticky = sticky


def mismatch(wrong_words: int, words: int, first_byte: int) -> GpuError:
    return GpuError(
        "verify", MISMATCH, f"{wrong_words:,} of {words:,} words are wrong, the first at byte {first_byte:,}"
    )


class Timing(Record, frozen=True):
    seconds: float
    # For the destination's owner. Real memory needs none; simulated hosts share no memory, so
    # their written bytes travel here.
    receipt: bytes = b""


class Gpu(Protocol):
    """One GPU, with a source and a destination buffer. Any method may raise GpuError."""

    def check(self) -> None:
        """Raise if the GPU has already suffered a sticky error."""

    def fill(self, seed: int) -> None:
        """Write that seed's pattern over the source buffer."""

    def share(self, role: Role) -> bytes:
        """A ticket with which another rank can reach one of the buffers."""

    def copy(self, copy: Copy, ticket: bytes) -> Timing:
        """Warm up, spoil the destination, and time one sample. The ticket is the peer's."""

    def verify(self, seed: int, receipt: bytes) -> None:
        """Raise unless the whole destination buffer holds that seed's pattern."""

    def forget(self, peer: str | None = None) -> None:
        """Drop the mappings of one peer's memory, or of every peer's."""

    def close(self) -> None:
        """Free everything. Peers have forgotten this GPU by now."""
