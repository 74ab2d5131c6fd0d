"""Which transfers a run consists of."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator

from mndiag.inventory.records import Inventory
from mndiag.journal.history import Pair
from mndiag.request.names import host_of
from mndiag.request.records import Request
from mndiag_workloads.soak import pair_up, shuffled
from mndiag_workloads.testcases import BY_NAME, SUITES, Copy, Testcase

_LARGEST_FULL_MATRIX = 16
_REFERENCE_GPUS = 8
_PEERS_IN_RACK = 5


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


def _wanted_pairs(inventory: Inventory) -> list[Pair]:
    """Executor and peer, with the two directions of a pair next to each other."""
    request, gpus = inventory.request, [gpu.id for gpu in inventory.active]
    pairs = [pair for a, b in itertools.combinations(gpus, 2) for pair in ((a, b), (b, a))]
    if request.retest is not None:
        again, whole = set(request.retest), {*request.retest_gpus, *set(gpus).difference(request.earlier_gpus)}
        if request.parameters.all_pairs:
            again |= {(b, a) for a, b in again}
        pairs = [pair for pair in pairs if pair in again or not whole.isdisjoint(pair)]
    if request.focus:
        focus = {gpu.id for gpu in inventory.active if gpu.is_named_by(request.focus)}
        pairs = [pair for pair in pairs if not focus.isdisjoint(pair)]
    return pairs


def _sampled(pairs: list[Pair], gpus: list[str], request: Request) -> list[Pair]:
    target, narrowed = request.parameters.target_pairs, request.is_narrowed
    if not narrowed and set(SUITES["gpu-to-rack"]).issuperset(BY_NAME[name] for name in request.parameters.testcases):
        target = _PEERS_IN_RACK * len(gpus)
    if target is None:
        everything = request.parameters.all_pairs or narrowed or len(gpus) <= _LARGEST_FULL_MATRIX
        target = -1 if everything else len(gpus)
    if target == -1 or target >= len(pairs):
        return pairs
    chosen = set(
        random.Random(request.seed).sample(pairs, target) if narrowed else sample_pairs(gpus, target, request.seed)
    )
    return [pair for pair in pairs if pair in chosen]


def _steps(inventory: Inventory) -> Iterator[tuple[Testcase, list[Pair]]]:
    """Pair by pair, so that a pair which fails is soon done with; then the collectives, whole or not at all."""
    gpus, wanted = [gpu.id for gpu in inventory.active], _wanted_pairs(inventory)
    testcases = [BY_NAME[name] for name in inventory.request.parameters.testcases]
    seen: set[Pair] = set()
    for pair in _sampled(wanted, gpus, inventory.request):
        for testcase in testcases:
            if testcase.shape == "pair":
                yield testcase, [pair]
            elif testcase.shape == "bidirectional" and pair[::-1] not in seen:
                yield testcase, [pair, pair[::-1]]
        seen.add(pair)
    allowed = set(wanted)
    for number, testcase in enumerate(testcases):
        # A soak opens with planned steps, so that plain faults are sorted out before it is left to run.
        if testcase.shape == "soak" and wanted:
            yield testcase, pair_up(shuffled(gpus, inventory.request.seed, -1 - number))
        for step in testcase.collective_steps(gpus):
            if not allowed.isdisjoint(step):
                yield testcase, step


def plan_copies(inventory: Inventory) -> tuple[Copy, ...]:
    copies: list[Copy] = []
    for testcase, pairs in _steps(inventory):
        first = len(copies)
        copies += (testcase.copy(number, *pair, step=first) for number, pair in enumerate(pairs, first))
    return tuple(copies)


def reference_copies(inventory: Inventory, planned: tuple[Copy, ...]) -> tuple[Copy, ...]:
    """All pairs of a narrowed run may share the slow GPU, so a few other pairs show what is healthy."""
    request = inventory.request
    if not (request.is_narrowed and request.measures_speed):
        return ()
    uses, taken = Counter(gpu for copy in planned for gpu in copy.ends), {copy.ends for copy in planned}
    ring = _ring([gpu.id for gpu in inventory.active], random.Random(request.seed))
    least_used = sorted(ring, key=uses.__getitem__)[:_REFERENCE_GPUS]
    pairs = [pair for pair in itertools.pairwise(least_used) if pair not in taken]
    cells = itertools.product(
        pairs, (BY_NAME[name] for name in request.parameters.testcases if BY_NAME[name].is_judged)
    )
    return tuple(testcase.copy(number, *pair) for number, (pair, testcase) in enumerate(cells, len(planned)))
