"""Bandwidth matrices for the terminal. The row is always the GPU that executes."""

import statistics
import string
from collections.abc import Iterator

from mndiag.findings import counted
from mndiag.inventory.grouping import grouped
from mndiag.request.names import host_of
from mndiag.result.records import Result, Transfer
from mndiag.result.speed import DEFAULT_DEVIATION_PERCENT
from mndiag_workloads.testcases import LATENCY, TESTCASES, Testcase

WIDTH = 80
_MOST_GPUS_UNFOLDED = 16
_MOST_HOSTS_IN_GRID = 18


def _figures(transfers: list[Transfer]) -> list[float]:
    return [figure for each in transfers if (figure := each.gb_per_s or each.latency_ns)]


def _cell(transfers: list[Transfer], slow_below: float, roomy: bool) -> str:
    """The worst of them."""
    figures, failed = _figures(transfers), [each for each in transfers if each.status == "Fail"]
    if any(each.gb_per_s is None for each in failed):
        return "FAIL " if roomy else "X "
    if not figures:
        found = {each.status for each in transfers}
        return "? " if "Not Run" in found else "ok " if "Pass" in found else "- "
    if transfers[0].testcase == LATENCY.name:
        return f"{max(figures):.0f} "
    return f"{min(figures):.{int(roomy)}f}{'!' if failed else '*' if min(figures) < slow_below else ' '}"


def _spread(figures: list[float], noun: str, unit: str) -> list[str]:
    if not figures:
        return []
    spread = f"lowest {min(figures):.1f}, median {statistics.median(figures):.1f}, highest {max(figures):.1f}"
    return [f"{counted(len(figures), noun)} measured: {spread} {unit}"]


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


def _matrix(result: Result, testcase: Testcase, transfers: list[Transfer]) -> Iterator[str]:
    paired = {gpu for each in transfers for gpu in (each.source, each.destination)}
    gpus = [gpu.id for gpu in result.gpus if gpu.id in paired]
    folded = len(gpus) > _MOST_GPUS_UNFOLDED
    name_of = host_of if folded else str
    names = list(dict.fromkeys(map(name_of, gpus)))
    cells = grouped(transfers, lambda each: (name_of(each.executor), name_of(each.peer)))
    writes, unit = testcase.direction == "write", "ns" if testcase == LATENCY else "GB/s"
    direction = "row writes to column (row -> column)" if writes else "row reads from column (column -> row)"
    yield f"{unit}; {direction}{'; the worst between two hosts' * folded}"
    slow_below = result.healthy_gb_per_s.get(testcase.name, 0) * (1 - DEFAULT_DEVIATION_PERCENT / 100)
    if len(names) <= _MOST_HOSTS_IN_GRID:
        yield from _grid(names, {key: _cell(each, slow_below, len(names) <= 8) for key, each in cells.items()})
    yield from _spread(_figures(transfers), "cell", unit)


def _testcase(result: Result, testcase: Testcase, transfers: list[Transfer]) -> Iterator[str]:
    yield f"{testcase.name}{' (SIMULATED)' * result.simulated}"
    totals = [total for total in result.totals if total.testcase == testcase.name]
    if all(each.status == "Skip" for each in transfers):
        yield f"Waived: {transfers[0].reason}."
        return
    if testcase.shape in ("pair", "bidirectional", "bisect") or any(each.status != "Pass" for each in transfers):
        yield from _matrix(result, testcase, transfers)
    if testcase.shape in ("fan", "broadcast") and totals:
        inward = (testcase.shape, testcase.direction) == ("fan", "write")
        yield f"GB/s in all, {'into' if inward else 'out of'} each GPU:"
        for host, own in grouped(totals, lambda total: host_of(total.where[0])).items():
            yield f"{host}  " + "  ".join(f"{total.where[0][len(host) :]} {total.gb_per_s:.1f}" for total in own)
    if len(totals) == 1:
        yield f"Total: {totals[0].gb_per_s:.1f} GB/s"
    else:
        yield from _spread([total.gb_per_s for total in totals], "total", "GB/s")


def render_matrices(result: Result) -> list[str]:
    by_testcase = grouped(result.transfers, lambda each: TESTCASES[each.testcase])
    lines = [line.rstrip() for each in by_testcase.items() for line in ("", *_testcase(result, *each))]
    return [*lines, "(* slow  ! beyond a limit  FAIL or X failed  ? not run  - waived  . not planned)"] if lines else []
