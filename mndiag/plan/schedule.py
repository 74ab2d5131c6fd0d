"""Ordering steps within a launch, and dealing them out to ranks."""

from collections import Counter
from collections.abc import Iterable, Sequence

from mndiag.inventory.grouping import grouped
from mndiag.inventory.records import Gpu
from mndiag_workloads.messages import Assignment, Soak, Turn
from mndiag_workloads.testcases import Copy
from mndiag_workloads.trials import Trial, TrialTurn
from mndiag_workloads.wire import Record

# Copies that run at once.
Step = tuple[Copy, ...]


class Launch(Record, frozen=True):
    # Each rank works through its share of these in order, so disjoint pairs overlap.
    parallel: tuple[Step, ...] = ()
    # Then these run one at a time.
    serial: tuple[Step, ...] = ()
    # IDs of the copies that are expected to fail.
    probing: frozenset[int] = frozenset()
    # And last this.
    soak: Soak | None = None
    # In place of all those: trials by their IDs, and their runner.
    trials: dict[int, Trial] = {}  # noqa: RUF012 - msgspec copies empty defaults
    runner: str | None = None

    @property
    def copies(self) -> list[Copy]:
        return [copy for step in self.parallel + self.serial for copy in step]

    @property
    def alone(self) -> tuple[int, ...]:
        return tuple(step[0].id for step in self.serial if len(step) == 1)


def as_steps(copies: Iterable[Copy]) -> list[Step]:
    return [tuple(step) for step in grouped(copies, lambda copy: copy.step).values()]


def members(step: Step) -> dict[str, list[Copy]]:
    """Each GPU of the step, with the copies that it is an end of. The first is the first destination."""
    found: dict[str, list[Copy]] = {}
    for copy in step:
        found.setdefault(copy.destination, []).append(copy)
        found.setdefault(copy.source, []).append(copy)
    return found


def load(step: Step) -> int:
    if len(step) == 1:
        return 1
    return max(
        max(Counter(copy.source for copy in step).values()), max(Counter(copy.destination for copy in step).values())
    )


def round_of(first: int, second: int, gpu_count: int) -> int:
    """The round-robin round in which two GPUs meet. No GPU meets two others in one round."""
    rounds = gpu_count - 1 + gpu_count % 2
    low, high = sorted((first, second))
    return (2 * low if high == rounds else low + high) % rounds


def in_rounds(steps: Iterable[Step], gpus: Sequence[str]) -> tuple[Step, ...]:
    """For steps of two GPUs."""
    place = {gpu: number for number, gpu in enumerate(gpus)}
    return tuple(sorted(steps, key=lambda step: round_of(place[step[0].source], place[step[0].destination], len(gpus))))


def _assign_trials(trials: dict[int, Trial], gpus: Sequence[Gpu]) -> list[Assignment]:
    turns: dict[str, list[TrialTurn]] = {gpu: [] for trial in trials.values() for gpu in trial.members}
    ranked = [gpu for gpu in gpus if gpu.id in turns]
    rank = {gpu.id: number for number, gpu in enumerate(ranked)}
    for number, trial in trials.items():
        turn = TrialTurn(number, trial, tuple(rank[gpu] for gpu in trial.members))
        for gpu in trial.members:
            turns[gpu].append(turn)
    return [
        Assignment(rank[gpu.id], gpu.id, gpu.report.uuid or "", cpus=gpu.report.cpus, trials=tuple(turns[gpu.id]))
        for gpu in ranked
    ]


def assign(launch: Launch, gpus: Sequence[Gpu]) -> list[Assignment]:
    """One rank for each GPU that has work, numbered in the order of `gpus`."""
    if launch.trials:
        return _assign_trials(launch.trials, gpus)
    busy = {gpu for copy in launch.copies for gpu in copy.ends}.union(launch.soak.gpus if launch.soak else ())
    ranked = [gpu for gpu in gpus if gpu.id in busy]
    rank = {gpu.id: number for number, gpu in enumerate(ranked)}

    def deal(steps: Sequence[Step], serial: bool) -> dict[str, list[Turn]]:
        turns: dict[str, list[Turn]] = {gpu: [] for gpu in rank}
        casts = list(map(members, steps))
        for number, (step, cast) in enumerate(zip(steps, casts, strict=True)):
            # A step's first member hands the turn on, to those who do not already know that it is over.
            previous = casts[number - 1] if serial and number else {}
            following = casts[number + 1] if serial and number + 1 < len(casts) else {}
            ranks = tuple(rank[gpu] for gpu in cast)
            traits = step[0].id in launch.probing, len({copy.executor for copy in step}) > 1, load(step)
            for gpu, copies in cast.items():
                after = rank[next(iter(previous))] if previous and gpu not in previous else None
                then = tuple(rank[each] for each in following if each not in cast) if rank[gpu] == ranks[0] else ()
                turns[gpu].append(Turn(step[0].id, tuple(copies), ranks, after, then, *traits))
        return turns

    parallel, serial = deal(launch.parallel, False), deal(launch.serial, True)
    return [
        Assignment(
            rank[gpu.id], gpu.id, gpu.report.uuid or "", tuple(parallel[gpu.id]), tuple(serial[gpu.id]), gpu.report.cpus
        )
        for gpu in ranked
    ]
