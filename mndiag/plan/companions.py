"""The copies that a retest runs besides its planned ones, so that a fault which is still there shows again."""

import itertools
import random
from collections.abc import Iterator

from mndiag.inventory.grouping import grouped
from mndiag.inventory.records import Inventory
from mndiag.journal.history import Cell, Pair
from mndiag.plan.schedule import round_of
from mndiag_workloads.testcases import BY_NAME, Copy


def _load(inventory: Inventory, planned: tuple[Copy, ...]) -> Iterator[Cell]:
    """Fill each round that has a planned pair with the other pairs of that round."""
    request = inventory.request
    place = {gpu.id: number for number, gpu in enumerate(inventory.active)}

    def round_number(pair: Pair) -> int:
        return round_of(place[pair[0]], place[pair[1]], len(place))

    # What the retest is about must not serve as load, even where --focus has left it for later.
    wanted = {frozenset(pair) for pair in (*(request.retest or ()), *(copy.ends for copy in planned))}
    helpers = [gpu.id for gpu in inventory.active if not gpu.is_named_by(request.retest_gpus + request.needs.convicted)]
    rounds = grouped(
        (pair for pair in itertools.combinations(helpers, 2) if frozenset(pair) not in wanted), round_number
    )
    turns = dict.fromkeys(
        (copy.testcase, round_number(copy.ends), place[copy.executor] < place[copy.peer])
        for copy in planned
        if BY_NAME[copy.testcase].is_pairwise
    )
    for testcase, number, forwards in turns:
        for first, second in rounds.get(number, ()):
            yield (testcase, first, second) if forwards else (testcase, second, first)


def _repeats(inventory: Inventory, planned: tuple[Copy, ...]) -> Iterator[Cell]:
    """Top up the transfers of each part that failed only now and then, with all partners in turn."""
    request, gpus = inventory.request, [gpu.id for gpu in inventory.active]
    testcases = [name for name in request.parameters.testcases if BY_NAME[name].is_pairwise]
    focus = {gpu.id for gpu in inventory.active if gpu.is_named_by(request.focus)}
    for repeat in request.needs.repeats:
        suspects = {gpu.id for gpu in inventory.active if gpu.is_named_by(repeat.where)}
        if request.focus:
            suspects &= focus
        pairs = [pair for pair in itertools.permutations(gpus, 2) if not suspects.isdisjoint(pair)]
        random.Random(request.seed).shuffle(pairs)
        cells = ((testcase, *pair) for pair in pairs for testcase in testcases)
        missing = repeat.transfers - sum(not suspects.isdisjoint(copy.ends) for copy in planned)
        yield from itertools.islice(itertools.cycle(cells), max(missing, 0))


def companion_cells(inventory: Inventory, planned: tuple[Copy, ...]) -> list[Cell]:
    """The testcase, executor and peer of each extra copy. Outside a retest there are none."""
    request = inventory.request
    if request.retest is None:
        return list(_repeats(inventory, planned))
    load = _load(inventory, planned) if request.schedule == "rounds" else ()
    return [*load, *_repeats(inventory, planned)]
