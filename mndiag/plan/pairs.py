"""Which transfers a run consists of."""

import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from mndiag.inventory.grouping import grouped
from mndiag.inventory.records import Inventory
from mndiag.journal.history import Cell, Pair
from mndiag.plan.companions import companion_cells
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


def _wanted(inventory: Inventory) -> Callable[[Pair], bool]:
    """Whether --retest and --focus leave a pair of executor and peer in."""
    request = inventory.request
    again = set(request.retest or ())
    if request.parameters.all_pairs:
        again |= {(b, a) for a, b in again}
    earlier, uuids = set(request.earlier_gpus), request.needs.uuids
    # A GPU that is new, or has been replaced, is paired with all.
    whole = {
        gpu.id
        for gpu in inventory.active
        if gpu.is_named_by(request.retest_gpus)
        or gpu.id not in earlier
        or uuids.get(gpu.id, gpu.report.uuid) != gpu.report.uuid
    }
    focus = {gpu.id for gpu in inventory.active if gpu.is_named_by(request.focus)}
    return lambda pair: (
        (request.retest is None or pair in again or not whole.isdisjoint(pair))
        and not (request.focus and focus.isdisjoint(pair))
    )


def _sample_size(request: Request, gpu_count: int) -> int | None:
    """None for all pairs."""
    target = request.parameters.target_pairs
    if not request.is_narrowed and set(SUITES["gpu-to-rack"]).issuperset(
        map(BY_NAME.get, request.parameters.testcases)
    ):
        target = _PEERS_IN_RACK * gpu_count
    if target is None and not (
        request.parameters.all_pairs or request.is_narrowed or gpu_count <= _LARGEST_FULL_MATRIX
    ):
        target = gpu_count
    return target if target is not None and 0 <= target < gpu_count * (gpu_count - 1) else None


def is_sampled(request: Request, gpu_count: int) -> bool:
    """Whether the run tests only a random sample of its pairs."""
    return _sample_size(request, gpu_count) is not None


def planned_pairs(inventory: Inventory) -> Iterable[Pair]:
    """Executor and peer, with the two directions of a pair next to each other."""
    request, gpus = inventory.request, [gpu.id for gpu in inventory.active]
    size = _sample_size(request, len(gpus))
    every = (pair for a, b in itertools.combinations(gpus, 2) for pair in ((a, b), (b, a)))
    if request.is_narrowed:
        pairs = list(filter(_wanted(inventory), every))
        chosen = pairs if size is None or size >= len(pairs) else random.Random(request.seed).sample(pairs, size)
    elif size is None:
        return every
    else:
        chosen = sample_pairs(gpus, size, request.seed)
    place = {gpu: number for number, gpu in enumerate(gpus)}
    return sorted(chosen, key=lambda pair: (sorted(map(place.__getitem__, pair)), place[pair[0]]))


def plan_size(inventory: Inventory) -> int:
    """The most transfers that the plan can have, without building it."""
    request, count = inventory.request, len(inventory.active)
    every = count * (count - 1)
    pairs = sum(1 for _ in planned_pairs(inventory)) if request.is_narrowed else _sample_size(request, count) or every
    sizes = {"pair": pairs, "bidirectional": min(2 * pairs, every), "bisect": count, "soak": count}
    return sum(sizes.get(BY_NAME[name].shape, every) for name in request.parameters.testcases)


def _steps(inventory: Inventory) -> Iterator[tuple[Testcase, list[Pair]]]:
    """Pair by pair, so that a pair which fails is soon done with; then the collectives, whole or not at all."""
    gpus, is_wanted = [gpu.id for gpu in inventory.active], _wanted(inventory)
    testcases = [BY_NAME[name] for name in inventory.request.parameters.testcases]
    last = None
    for pair in planned_pairs(inventory) if any(testcase.is_pairwise for testcase in testcases) else ():
        for testcase in testcases:
            if testcase.shape == "pair":
                yield testcase, [pair]
            elif testcase.shape == "bidirectional" and pair[::-1] != last:
                yield testcase, [pair, pair[::-1]]
        last = pair
    for number, testcase in enumerate(testcases):
        # A soak opens with planned steps, so that plain faults are sorted out before it is left to run.
        if testcase.shape == "soak":
            yield testcase, pair_up(shuffled(gpus, inventory.request.seed, -1 - number))
        for step in testcase.collective_steps(gpus):
            if any(map(is_wanted, step)):
                yield testcase, step


def plan_copies(inventory: Inventory) -> tuple[Copy, ...]:
    copies: list[Copy] = []
    for testcase, pairs in _steps(inventory):
        first = len(copies)
        for executor, peer in pairs:
            copies.append(testcase.copy(len(copies), executor, peer, first))
    return tuple(copies)


def _reference_cells(inventory: Inventory, planned: tuple[Copy, ...], companions: list[Cell]) -> Iterator[Cell]:
    """All pairs of a narrowed run may share the slow GPU, so a few other pairs show what is healthy."""
    request = inventory.request
    if not (request.is_narrowed and request.measures_speed):
        return
    uses = Counter(gpu for copy in planned for gpu in copy.ends)
    taken = {copy.ends for copy in planned} | {(executor, peer) for _, executor, peer in companions}
    # A pair that failed earlier is no standard, even if --focus has left it for later.
    taken.update(pair for first, second in request.retest or () for pair in ((first, second), (second, first)))
    ring = _ring([gpu.id for gpu in inventory.active], random.Random(request.seed))
    by_use = sorted(ring, key=lambda gpu: (gpu in request.needs.convicted, uses[gpu]))
    # Copies inside a host are judged apart from those between hosts, so they need references of their own.
    siblings = (pair for gpus in grouped(by_use, host_of).values() for pair in itertools.pairwise(gpus))
    inside = sorted((pair for pair in siblings if pair not in taken), key=lambda pair: max(map(by_use.index, pair)))
    for pair in dict.fromkeys((*itertools.pairwise(by_use[:_REFERENCE_GPUS]), *inside[:_REFERENCE_GPUS])):
        if pair not in taken:
            yield from ((name, *pair) for name in request.parameters.testcases if BY_NAME[name].is_judged)


def _cells_inside_hosts(inventory: Inventory, planned: tuple[Copy, ...]) -> Iterator[Cell]:
    """A sample may hold no pair of healthy GPUs when most hosts are slow. Pairs inside each host show that."""
    request = inventory.request
    is_binding = request.is_strict or request.max_deviation_percent is not None
    if request.is_narrowed or not (
        is_binding and request.measures_speed and is_sampled(request, len(inventory.active))
    ):
        return
    taken = {copy.ends for copy in planned}
    for gpus in grouped((gpu.id for gpu in inventory.active), host_of).values():
        for pair in zip(gpus[::2], gpus[1::2], strict=False):
            if pair not in taken:
                yield from ((name, *pair) for name in request.parameters.testcases if BY_NAME[name].is_judged)


def reference_copies(inventory: Inventory, planned: tuple[Copy, ...]) -> tuple[Copy, ...]:
    """The copies that run besides the planned ones: a retest's load and repeats, and pairs to compare speed with."""
    cells = companion_cells(inventory, planned)
    cells += list(_reference_cells(inventory, planned, cells))
    cells += _cells_inside_hosts(inventory, planned)
    return tuple(
        BY_NAME[name].copy(number, one, other) for number, (name, one, other) in enumerate(cells, len(planned))
    )
