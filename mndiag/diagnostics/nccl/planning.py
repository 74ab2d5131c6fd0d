"""Plan the rounds of NCCL trials: first all whole groups and one pair for each member, then what they left in doubt."""

from collections.abc import Iterator

import msgspec

from mndiag.diagnostics.nccl.groups import REPEATS, Group, shortfall
from mndiag.diagnostics.nccl.inquiry import Inquiry
from mndiag.diagnostics.nccl.pairs import first_pairs
from mndiag.diagnostics.nccl.pools import Pool
from mndiag.diagnostics.nccl.readings import Purpose
from mndiag.diagnostics.nccl.spec import PAIR_COLLECTIVES, NcclSpec
from mndiag.inventory.grouping import grouped
from mndiag_workloads.runners.nccl.terms import Collective, Settings
from mndiag_workloads.testcases import MIB
from mndiag_workloads.trials import Trial

MOST_ROUNDS = 5
# Large enough to fill a link, and small enough to be quick.
_PAIR_SIZE_MIB = 512
# For the time that a trial is allowed: connecting, and the slowest transport that should still finish.
_CONNECTING_S, _CONNECTING_S_PER_RANK = 5.0, 0.05
_SLOWEST_BYTES_PER_S = 2e9
_UNTIMED_CALLS = 5
_Wanted = tuple[Pool, Purpose, Group]


def _collectives(spec: NcclSpec, pool: Pool, purpose: Purpose) -> tuple[Collective, ...]:
    if purpose == "pair":
        return tuple(dict.fromkeys((*PAIR_COLLECTIVES, *spec.collectives)))
    # In a large group, NCCL uses the switches for nothing else.
    return ("all_reduce",) if pool.path == "nvls" else spec.collectives


def _trial(inquiry: Inquiry, wanted: _Wanted, round_number: int, number: int) -> Trial:
    (pool, purpose, members), spec = wanted, inquiry.spec
    sizes_mib = spec.sizes if purpose == "whole" else (min(spec.sizes[-1], _PAIR_SIZE_MIB),)
    ports = {gpu: f"{port.adapter}:{port.number}" for gpu in members if pool.ends and (port := pool.ends[gpu].port)}
    collectives, sizes_bytes = _collectives(spec, pool, purpose), tuple(size * MIB for size in sizes_mib)
    settings = Settings(pool.path, collectives, sizes_bytes, spec.iterations, spec.library, ports)
    # The runner renews the watchdog between collectives, so only the longest one counts.
    expected_s = sizes_bytes[-1] * (spec.iterations + _UNTIMED_CALLS) / _SLOWEST_BYTES_PER_S
    expected_s += _CONNECTING_S + _CONNECTING_S_PER_RANK * len(members)
    if inquiry.inventory.request.simulate is not None:
        expected_s = 0
    name = pool.path if purpose == "whole" else f"{pool.path} {purpose}"
    labels = {"pool": pool.key, "purpose": purpose, "round": str(round_number), "number": str(number)}
    return Trial(name, members, msgspec.to_builtins(settings), expected_s, pool.batch, labels)


def _first_round(inquiry: Inquiry) -> Iterator[_Wanted]:
    """Pairs come first. They are quick, and they name the fault if the whole group then hangs until the deadline."""
    for turn, pairs in enumerate(inquiry.pairs.values()):
        yield from ((pairs.pool, "pair", pair) for pair in first_pairs(pairs.pool, turn))
    for pool in inquiry.pools.values():
        if pool.is_wanted:
            yield pool, "whole", pool.gpus


def _unusually_fast(inquiry: Inquiry) -> Iterator[_Wanted]:
    """A group that was far faster than its peers sets their standard only if it is so again."""
    for own in grouped(inquiry.readings, lambda each: (each.pool.key, frozenset(each.members))).values():
        if len(own) == 1 and own[0].round == 1 and inquiry.speed.is_unusually_fast(own[0]):
            yield own[0].pool, own[0].purpose, own[0].members


def _later_round(inquiry: Inquiry, rounds_left: int) -> Iterator[_Wanted]:
    yield from _unusually_fast(inquiry)
    for pairs in inquiry.pairs.values():
        for pair in pairs.next_pairs():
            # A GPU that is broken on NVLink would only fail its rail too.
            if pairs.pool.path == "nvlink" or inquiry.broken_gpus.isdisjoint(pair[1:]):
                yield pairs.pool, "pair", pair
    for search in inquiry.groups.values():
        pool = search.pool
        if not inquiry.is_searched_elsewhere(pool):
            groups = search.next_groups(inquiry.failing_in(pool), rounds_left)
            yield from ((pool, "search", group) for group in groups)
        is_slow = len(search.wholes) < REPEATS and shortfall(search.wholes, inquiry.speed)
        if is_slow and not inquiry.is_slowed_by_a_member(pool):
            yield pool, "whole", pool.gpus


def next_round(inquiry: Inquiry) -> list[Trial]:
    done = max((each.round for each in inquiry.all_readings), default=0)
    if done >= MOST_ROUNDS or any(each.state.could_not_run for each in inquiry.all_readings):
        return []
    wanted = _later_round(inquiry, MOST_ROUNDS - done) if done else _first_round(inquiry)
    return [_trial(inquiry, each, done + 1, number) for number, each in enumerate(wanted)]
