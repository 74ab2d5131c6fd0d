"""Where in the buffers each call of a collective reads and writes.

Each call starts further along both buffers than the one before. So every call has other input, and the start of its
output is still there to be checked when the last call has ended.
"""

from typing import NamedTuple

from mndiag_workloads.runners.nccl.terms import Collective, moved_bytes

# Each buffer is at most this much longer than the largest size.
_MOST_SPARE_BYTES = 128 << 20
_MOST_PLACES = 256
_ALIGNMENT_BYTES = 4096


def _aligned_up(size_bytes: int) -> int:
    return -(-size_bytes // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES


def buffer_bytes(largest_bytes: int, calls: int) -> int:
    """The size of the input buffer, and of the output buffer."""
    return largest_bytes + min((calls - 1) * _aligned_up(largest_bytes), _MOST_SPARE_BYTES)


class Layout(NamedTuple):
    """A run of calls of one collective at one size, as one rank sees it."""

    collective: Collective
    size_bytes: int
    rank: int
    ranks: int
    calls: int
    buffer_bytes: int

    @property
    def adds(self) -> bool:
        return self.collective in ("all_reduce", "reduce_scatter")

    @property
    def whole_bytes(self) -> int:
        return moved_bytes(self.collective, self.size_bytes, self.ranks)

    @property
    def share_bytes(self) -> int:
        """The count that NCCL is given, in bytes."""
        is_divided = self.collective not in ("all_reduce", "sendrecv")
        return self.whole_bytes // self.ranks if is_divided else self.whole_bytes

    @property
    def output_bytes(self) -> int:
        return self.share_bytes if self.collective == "reduce_scatter" else self.whole_bytes

    @property
    def source_offset_bytes(self) -> int:
        """Where the part that is meant for this rank begins in each sender's input."""
        return self.rank * self.share_bytes if self.collective in ("reduce_scatter", "all_to_all") else 0

    @property
    def first_sender(self) -> int:
        return (self.rank - 1) % self.ranks if self.collective == "sendrecv" else 0

    @property
    def least_sent_bytes(self) -> int:
        """What leaves this GPU over all the calls, whichever algorithm NCCL chooses."""
        return self.calls * (self.share_bytes if self.collective == "all_gather" else self.whole_bytes // 2)

    @property
    def _places(self) -> int:
        return min(self.calls, _MOST_PLACES)

    @property
    def _stride_bytes(self) -> int:
        room_bytes = (self.buffer_bytes - self.whole_bytes) // max(self._places - 1, 1)
        return min(_aligned_up(self.whole_bytes), room_bytes // _ALIGNMENT_BYTES * _ALIGNMENT_BYTES)

    @property
    def used_bytes(self) -> int:
        """How much of each buffer the calls reach."""
        return (self._places - 1) * self._stride_bytes + self.whole_bytes

    def offsets(self) -> list[int]:
        """Each call's offset in both buffers. In a very long run, neighbouring calls share one."""
        return [call * self._places // self.calls * self._stride_bytes for call in range(self.calls)]

    def surviving_output(self) -> list[tuple[int, int]]:
        """The offset and the length of each piece of output that no later call overwrites."""
        *earlier, last = dict.fromkeys(self.offsets())
        kept_bytes = min(self._stride_bytes, self.output_bytes)
        return [*((offset, kept_bytes) for offset in earlier), (last, self.output_bytes)]
