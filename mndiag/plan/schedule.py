"""Ordering copies within a launch, and dealing them out to ranks."""

from collections.abc import Sequence

from mndiag.inventory.records import Gpu
from mndiag_workloads.messages import Assignment, Turn
from mndiag_workloads.testcases import Copy
from mndiag_workloads.wire import Record


class Launch(Record, frozen=True):
    # Each rank works through its share of these in order, so disjoint pairs overlap.
    parallel: tuple[Copy, ...] = ()
    # Then these run one at a time.
    serial: tuple[Copy, ...] = ()
    # IDs of the copies that are expected to fail.
    probing: frozenset[int] = frozenset()


def round_of(first: int, second: int, gpu_count: int) -> int:
    """The round-robin round in which two GPUs meet. No GPU meets two others in one round."""
    rounds = gpu_count - 1 + gpu_count % 2
    low, high = sorted((first, second))
    return (2 * low if high == rounds else low + high) % rounds


def in_rounds(copies: Sequence[Copy], gpus: Sequence[str]) -> tuple[Copy, ...]:
    place = {gpu: number for number, gpu in enumerate(gpus)}
    return tuple(sorted(copies, key=lambda copy: round_of(place[copy.source], place[copy.destination], len(gpus))))


def assign(launch: Launch, gpus: Sequence[Gpu]) -> list[Assignment]:
    """One rank for each GPU that has work, numbered in the order of `gpus`."""
    busy = {gpu for copy in launch.parallel + launch.serial for gpu in copy.ends}
    ranked = [gpu for gpu in gpus if gpu.id in busy]
    rank = {gpu.id: number for number, gpu in enumerate(ranked)}
    parallel: dict[str, list[Turn]] = {gpu: [] for gpu in rank}
    serial: dict[str, list[Turn]] = {gpu: [] for gpu in rank}
    for copy in launch.parallel:
        for me, other in (copy.ends, copy.ends[::-1]):
            parallel[me].append(Turn(copy, rank[other]))
    for number, copy in enumerate(launch.serial):
        # The destination's owner hands the turn on, to those who do not already know that it is over.
        previous = launch.serial[number - 1] if number else None
        following = launch.serial[number + 1].ends if number + 1 < len(launch.serial) else ()
        then = tuple(rank[gpu] for gpu in following if gpu not in copy.ends)
        for me, other in (copy.ends, copy.ends[::-1]):
            after = rank[previous.destination] if previous and me not in previous.ends else None
            serial[me].append(
                Turn(copy, rank[other], after, then if me == copy.destination else (), copy.id in launch.probing)
            )
    return [
        Assignment(rank[gpu.id], gpu.id, gpu.report.uuid or "", tuple(parallel[gpu.id]), tuple(serial[gpu.id]))
        for gpu in ranked
    ]
