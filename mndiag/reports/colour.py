"""Colour for a finished text report. It only underlines what the words, marks and figures already say."""

import os
import re
from collections.abc import Iterator

from rich.color import ColorSystem
from rich.style import Style

from mndiag.reports.heatmap import near_best, shade_of

# Blue against orange, darker as it gets worse. Each sets both colours, so that it reads on any theme.
_GOOD = Style.parse("color(16) on color(153)")
_DOUBTFUL = Style.parse("bold color(16) on color(214)")
_BAD = Style.parse("bold color(231) on color(88)")
_UNKNOWN = Style.parse("color(16) on color(248)")
_NOTICE = Style.parse("bold reverse")

_WORDS = [
    (re.compile(pattern), style)
    for pattern, style in (
        (r"^(Successfully ran multi-node diagnostic\.)$", _GOOD),
        (r"^(Multi-node diagnostic failed\.)$", _BAD),
        (r"^(Multi-node diagnostic skipped\.)$", _UNKNOWN),
        (r"^(SIMULATED):", _NOTICE),
        (r"^(INCOMPLETE):", _DOUBTFUL),
        (r"^(?:\d+\. )?(Error):", _BAD),
        (r"^(?:\d+\. )?(Warning):", _DOUBTFUL),
        (r"^(Hosts to drain): (?!none$)", _BAD),
        (r"^(Hosts under suspicion):", _DOUBTFUL),
        *(
            (pattern.format(word), style)
            for word, style in (("Pass", _GOOD), ("Fail|Error", _BAD), ("Skip|Not Run", _UNKNOWN))
            for pattern in (r"^({})(?::|  | \()", r"^\| .{{25}} \| ({}) +\|$", r"^Selftest: ({})$")
        ),
    )
]
_GRID = re.compile(r"^((GB/s|ns); row .*\n)((?:(?![\d,]+ \w+ measured: |Total: |GB/s in all|\().+\n)+)", re.MULTILINE)
_LABEL = re.compile(r"[ \d]+$|(?: *\d+ )?\S+ ")
_CELL = re.compile(r" *(?:(\d+(?:\.\d)?)|FAIL|ok|[X?.-])(?:[*! ]|$)")


def _paint(style: Style, text: str) -> str:
    return style.render(text, color_system=ColorSystem.EIGHT_BIT)


def _cell(cell: re.Match[str], reference: float, unit: str) -> str:
    word = cell[0].strip()
    if word in ("FAIL", "X") or word.endswith("!"):
        return _paint(_BAD, cell[0])
    if cell[1]:
        # Rounding alone must not make a small rate look slow.
        at_best = float(cell[1]) + (0.1 if "." in word else 1) * (-1 if unit == "ns" else 1)
        slow = word.endswith("*") or shade_of(at_best, reference, unit) not in ("healthy", "low")
        return _paint(_DOUBTFUL if slow else _GOOD, cell[0])
    return _paint(_UNKNOWN, cell[0]) if word == "?" else cell[0]


def _rows(lines: list[str], unit: str) -> Iterator[str]:
    margins = [label.end() if (label := _LABEL.match(line)) else len(line) for line in lines]
    rows = [(line[:margin], line[margin:]) for line, margin in zip(lines, margins, strict=True)]
    reference = near_best([float(figure) for _, cells in rows for figure in _CELL.findall(cells) if figure], unit)
    for start, cells in rows:
        yield start + _CELL.sub(lambda cell: _cell(cell, reference, unit), cells)


def _words(line: str) -> str:
    for pattern, style in _WORDS:
        if found := pattern.match(line):
            return line[: found.start(1)] + _paint(style, found[1]) + line[found.end(1) :]
    return line


def colourise(text: str) -> str:
    is_script_or_json = text.lstrip().startswith(("#", "{"))
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" or is_script_or_json:
        return text
    text = _GRID.sub(lambda grid: grid[1] + "\n".join(_rows(grid[3].split("\n"), grid[2])), text)
    return "\n".join(map(_words, text.split("\n")))
