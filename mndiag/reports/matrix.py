"""Bandwidth matrices for the terminal. The row is always the GPU that executes."""

import statistics
import string
from collections.abc import Iterator

from mndiag.findings import counted
from mndiag.request.names import host_of
from mndiag.result.records import Result, Transfer
from mndiag.result.speed import DEFAULT_DEVIATION_PERCENT

WIDTH = 80
_MOST_GPUS_UNFOLDED = 16
_MOST_HOSTS_IN_GRID = 18


def _cell(transfers: list[Transfer], slow_below: float, decimals: int) -> str:
    """The worst of them."""
    rates = [each.gb_per_s for each in transfers if each.gb_per_s is not None]
    failed = [each for each in transfers if each.status == "Fail"]
    if any(each.gb_per_s is None for each in failed):
        return "FAIL " if decimals else "X "
    if not rates:
        return "? "
    return f"{min(rates):.{decimals}f}{'!' if failed else '*' if min(rates) < slow_below else ' '}"


def _grid(names: list[str], cells: dict[tuple[str, str], str]) -> Iterator[str]:
    """Columns bear the hosts' own numbers, or else are numbered as the rows are, and wrap to fit the screen."""
    heads, labels = [name[len(name.rstrip(string.digits)) :][-3:] for name in names], names
    if "/" in names[0] or "" in heads or len(set(heads)) < len(names):
        heads = [str(number) for number in range(len(names))]
        labels = [f"{head:>{len(heads[-1])}} {name}" for head, name in zip(heads, names, strict=True)]
    margin = max(map(len, labels))
    width = max(max(map(len, cells.values())), 3) + (len(names) <= 8)
    per_block = max((WIDTH - margin - 1) // width, 4)
    for start in range(0, len(names), per_block):
        columns = list(zip(heads, names, strict=True))[start : start + per_block]
        yield " " * (margin + 1) + "".join(f"{head} ".rjust(width) for head, _ in columns)
        for label, row in zip(labels, names, strict=True):
            yield f"{label:<{margin}} " + "".join(cells.get((row, column), ". ").rjust(width) for _, column in columns)


def _matrix(result: Result, testcase: str, transfers: list[Transfer]) -> Iterator[str]:
    paired = {gpu for each in transfers for gpu in (each.source, each.destination)}
    gpus = [gpu.id for gpu in result.gpus if gpu.id in paired]
    folded = len(gpus) > _MOST_GPUS_UNFOLDED
    name_of = host_of if folded else str
    names = list(dict.fromkeys(map(name_of, gpus)))
    groups: dict[tuple[str, str], list[Transfer]] = {}
    for each in transfers:
        groups.setdefault((name_of(each.executor), name_of(each.peer)), []).append(each)
    writes = transfers[0].executor == transfers[0].source
    direction = "row writes to column (row -> column)" if writes else "row reads from column (column -> row)"
    yield f"{testcase}{' (SIMULATED)' * result.simulated}"
    yield f"GB/s; {direction}{'; the worst between two hosts' * folded}"
    slow_below = result.healthy_gb_per_s.get(testcase, 0) * (1 - DEFAULT_DEVIATION_PERCENT / 100)
    if len(names) <= _MOST_HOSTS_IN_GRID:
        yield from _grid(names, {key: _cell(each, slow_below, int(len(names) <= 8)) for key, each in groups.items()})
    if rates := [each.gb_per_s for each in transfers if each.gb_per_s is not None]:
        spread = f"lowest {min(rates):.1f}, median {statistics.median(rates):.1f}, highest {max(rates):.1f}"
        yield f"{counted(len(rates), 'cell')} measured: {spread} GB/s"


def render_matrices(result: Result) -> list[str]:
    by_testcase: dict[str, list[Transfer]] = {}
    for transfer in result.transfers:
        by_testcase.setdefault(transfer.testcase, []).append(transfer)
    lines = [line.rstrip() for each in by_testcase.items() for line in ("", *_matrix(result, *each))]
    return [*lines, "(* slow   ! beyond a limit   FAIL or X failed   ? not run   . not planned)"] if lines else []
