"""A soak's steps. There are too many to plan, so each is a function of its number, for ranks and head alike."""

from collections.abc import Mapping, Sequence

from mndiag_workloads.lean import digest
from mndiag_workloads.messages import Pace, Soak
from mndiag_workloads.testcases import BY_NAME, Copy


def shuffled(gpus: Sequence[str], *keys: int) -> list[str]:
    """Not by `random`, whose shuffle may differ between the hosts' Pythons."""
    return sorted(gpus, key=lambda gpu: digest(f"{keys} {gpu}"))


def pair_up(gpus: Sequence[str]) -> list[tuple[str, str]]:
    """Executor and peer: neighbours both ways, and of an odd number the last three in a ring."""
    if len(gpus) < 2:
        return []
    paired = len(gpus) - 3 * (len(gpus) % 2)
    ring = gpus[paired:]
    pairs = [(gpus[place], gpus[place ^ 1]) for place in range(paired)]
    return pairs + [(gpu, ring[(place + 1) % 3]) for place, gpu in enumerate(ring)]


def soak_step(soak: Soak, number: int) -> list[Copy]:
    """The copies' IDs run on from step to step, and mean nothing outside this launch."""
    gpus = soak.gpus if soak.trial and number == 0 else shuffled(soak.gpus, soak.seed, number)
    testcase, first = BY_NAME[soak.testcases[number % len(soak.testcases)]], number * len(gpus)
    return [testcase.copy(copy_id, *pair, step=first) for copy_id, pair in enumerate(pair_up(gpus), first)]


def pace_of(gpu: str, rates: Mapping[Copy, float], gpu_count: int) -> Pace:
    """From its two copies in a step: the slower. But of three GPUs each touches the slow one, so there the faster.

    The partners are those of the copies that went no faster. In a ring, the other neighbour had no part in the pace,
    and would pass for a witness against this GPU.
    """
    gb_per_s = (max if gpu_count == 3 else min)(rates.values())
    ends = (end for copy, rate in rates.items() if rate <= gb_per_s for end in copy.ends)
    partners = tuple(dict.fromkeys(end for end in ends if end != gpu))
    if all(partner.rpartition("/")[0] == gpu.rpartition("/")[0] for partner in partners):
        return Pace(gb_per_s, partners, inside_gb_per_s=gb_per_s)
    return Pace(gb_per_s, partners, between_gb_per_s=gb_per_s)


def soak_copy(soak: Soak, copy_id: int) -> Copy:
    number, place = divmod(copy_id, len(soak.gpus))
    return soak_step(soak, number)[place]
