"""Which transfers a run consists of."""

import itertools
import random

from mndiag.inventory.records import Inventory
from mndiag.journal.history import Pair
from mndiag.request.names import host_of
from mndiag_workloads.testcases import TESTCASES, Copy

_LARGEST_FULL_MATRIX = 16


def _ring(gpus: list[str], dice: random.Random) -> list[str]:
    """A random order in which neighbours are on different hosts wherever they can be."""
    waiting: dict[str, list[str]] = {}
    for gpu in dice.sample(gpus, len(gpus)):
        waiting.setdefault(host_of(gpu), []).append(gpu)
    ring: list[str] = []
    while hosts := [host for host, left in waiting.items() if left]:
        dice.shuffle(hosts)
        if ring and host_of(ring[-1]) == hosts[0]:
            hosts.reverse()
        ring += [waiting[host].pop() for host in hosts]
    return ring


def sample_pairs(gpus: list[str], count: int, seed: int) -> list[Pair]:
    """Each whole N pairs have every GPU execute once and serve once; fewer touch as many as they can."""
    dice, size = random.Random(seed), len(gpus)
    ring = _ring(gpus, dice)
    shifts = [1, *dice.sample(range(2, size), size - 2)]
    starts = [*range(0, size, 2), *range(1, size, 2)]
    pairs = ((ring[start], ring[(start + shift) % size]) for shift in shifts for start in starts)
    return list(itertools.islice(pairs, count))


def _directed_pairs(inventory: Inventory) -> list[Pair]:
    """Executor and peer, with the two directions of a pair next to each other."""
    request, gpus = inventory.request, [gpu.id for gpu in inventory.active]
    pairs = [pair for a, b in itertools.combinations(gpus, 2) for pair in ((a, b), (b, a))]
    target = request.parameters.target_pairs
    if request.retest is not None:
        again = set(request.retest)
        if request.parameters.all_pairs:
            again |= {(b, a) for a, b in again}
        pairs = [pair for pair in pairs if pair in again or not set(pair).isdisjoint(request.retest_gpus)]
    if request.focus:
        focus = {gpu.id for gpu in inventory.active if gpu.is_named_by(request.focus)}
        pairs = [pair for pair in pairs if not focus.isdisjoint(pair)]
    narrowed = bool(request.focus) or request.retest is not None
    if target is None:
        everything = request.parameters.all_pairs or narrowed or len(gpus) <= _LARGEST_FULL_MATRIX
        target = -1 if everything else len(gpus)
    if target == -1 or target >= len(pairs):
        return pairs
    chosen = set(
        random.Random(request.seed).sample(pairs, target) if narrowed else sample_pairs(gpus, target, request.seed)
    )
    return [pair for pair in pairs if pair in chosen]


def plan_copies(inventory: Inventory) -> tuple[Copy, ...]:
    testcases = [TESTCASES[name] for name in inventory.request.parameters.testcases]
    cells = itertools.product(_directed_pairs(inventory), testcases)
    return tuple(testcase.copy(number, *pair) for number, (pair, testcase) in enumerate(cells))
