"""Ordering steps within a launch, and dealing them out to ranks."""

import itertools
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
        return tuple([step[0].id for step in self.serial if len(step) == 1])


def as_steps(copies: Iterable[Copy]) -> list[Step]:
    """Group copies by their steps, in the order of each step's first copy."""
    copies = list(copies)
    if all(copy.step == copy.id for copy in copies):
        return [(copy,) for copy in copies]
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


def _shares(step: Step, rank: dict[str, int]) -> dict[int, Step]:
    """The step's `members`, by rank."""
    if len(step) == 1:
        return {rank[step[0].destination]: step, rank[step[0].source]: step}
    return {rank[gpu]: tuple(copies) for gpu, copies in members(step).items()}


def _deal(steps: Sequence[Step], rank: dict[str, int], probing: frozenset[int], serial: bool) -> list[tuple[Turn, ...]]:
    """Each rank's turns in these steps.

    In serial steps, a step's first member hands the turn on, to those who do not already know that it is over.
    """
    turns: list[list[Turn]] = [[] for _ in rank]
    all_shares = itertools.chain((_shares(step, rank) for step in steps), [{}])
    previous: dict[int, Step] = {}
    previous_first = None
    for step, (shares, following) in zip(steps, itertools.pairwise(all_shares), strict=True):
        step_id, ranks = step[0].id, tuple(shares)
        is_probing, most_copies = step_id in probing, load(step)
        is_concurrent = len(step) > 1 and len({copy.executor for copy in step}) > 1
        then = tuple([each for each in following if each not in shares]) if serial else ()
        for member, copies in shares.items():
            after = None if member in previous else previous_first
            turns[member].append(Turn(step_id, copies, ranks, after, then, is_probing, is_concurrent, most_copies))
            then = ()
        if serial:
            previous, previous_first = shares, ranks[0]
    return list(map(tuple, turns))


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
    copies = launch.copies
    busy = {copy.source for copy in copies} | {copy.destination for copy in copies}
    busy.update(launch.soak.gpus if launch.soak else ())
    ranked = [gpu for gpu in gpus if gpu.id in busy]
    rank = {gpu.id: number for number, gpu in enumerate(ranked)}
    parallel = _deal(launch.parallel, rank, launch.probing, serial=False)
    serial = _deal(launch.serial, rank, launch.probing, serial=True)
    return [
        Assignment(number, gpu.id, gpu.report.uuid or "", parallel[number], serial[number], gpu.report.cpus)
        for number, gpu in enumerate(ranked)
    ]
