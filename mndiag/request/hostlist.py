"""Host lists and host files: dcgmi's grammar, with ranges, commas, users and IPv6 on top."""

import csv
import ipaddress
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mndiag.findings import Refusal, quoted
from mndiag.request.textfile import CURLY_QUOTES, read_text
from mndiag_workloads.wire import Record

MAX_HOSTS = 576
# dcgmi allows 256 characters for `name:5555=*`.
_MAX_NAME = 249
_MAX_GPU_IDS = 32
_NAME = re.compile(r"(?![0-9]+\Z)[A-Za-z0-9_][A-Za-z0-9._-]*")
_USER = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._@-]*")
_SPAN = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")
# Hosts may be named for their serial numbers.
_HOST_SPAN = re.compile(r"([0-9]{1,99})(?:-([0-9]{1,99}))?")
_SLOTS = re.compile(r"(?<=[^\s;,])[\s;,]+(?:max[_-])?slots\s*=\s*[0-9]+(?![^\s;,])", re.IGNORECASE)
_QUOTES = str.maketrans(dict.fromkeys(f"\"'{CURLY_QUOTES}", " "))
_FAILED_FORMULA = re.compile(r"#(N/A|(REF|VALUE|NUM|NULL|SPILL|DIV/0)!|NAME\?)")
# Headings of the hosts' column, surest first. All but the first kind could also be hosts.
_HEADINGS = (
    {"hostname", "hostnames", "nodename", "nodenames", "hostlist", "nodelist", "hosts", "nodes"},
    {"host", "node"},
    {"name", "fqdn"},
    {"server", "machine", "tray"},
)
_OTHER_HEADINGS = {"rack", "slot", "slots", "ip", "ipaddress", "address", "gpus", "serial", "status", "state", "notes"}


class Host(Record, frozen=True):
    name: str
    user: str | None = None
    # A port, socket or GPU list, which concerns dcgmi's host engine only.
    ignored: str = ""


class _BadEntry(Exception):
    pass


def _span(text: str, what: str, form: re.Pattern[str] = _SPAN) -> range:
    match = form.fullmatch(text)
    span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
    if not span:
        raise _BadEntry(f"{quoted(text)} in its {what} is not a number or an ascending range such as 1-4")
    return span


def _expand(pattern: str) -> list[str]:
    """The names of `node[01-04,07]`, in the order written, counted before any is built."""
    pieces = re.split(r"\[([^\[\]]*)\]", pattern)
    groups = [[item.strip() for item in group.split(",")] for group in pieces[1::2]]
    if not groups:
        return [pattern]
    spans = [[_span(item, "range", _HOST_SPAN) for item in group] for group in groups]
    # len() of a range overflows beyond 2**63.
    count = math.prod(sum(span.stop - span.start for span in group) for group in spans)
    if count > MAX_HOSTS:
        raise _BadEntry(f"it names more than the limit of {MAX_HOSTS} hosts")

    from ClusterShell.RangeSet import RangeSet, RangeSetParseError

    try:
        numbers = [[number for item in group for number in RangeSet(item).striter()] for group in groups]
    except RangeSetParseError as error:
        raise _BadEntry(f"its range cannot be read: {error}") from error
    return [
        "".join(text + number for text, number in zip(pieces[::2], (*chosen, ""), strict=True))
        for chosen in itertools.product(*numbers)
    ]


def _check_gpus(text: str) -> None:
    if text != "*":
        spans = [_span(item, "GPU list") for item in text.split(",")]
        if len({number for span in spans for number in span[: _MAX_GPU_IDS + 1]}) > _MAX_GPU_IDS:
            raise _BadEntry(f"it lists more than {_MAX_GPU_IDS} GPUs")


def _check_transport(text: str) -> None:
    is_port = re.fullmatch(r"[0-9]{1,20}", text) and int(text) <= 65535
    if not (is_port or re.fullmatch(r"unix://(/[^:]*)?", text)):
        raise _BadEntry(f"after the colon comes a port from 0 to 65535 or unix:///path, not {quoted(text)}")


def _ipv6(text: str) -> str | None:
    try:
        return str(ipaddress.IPv6Address(text)) if re.fullmatch(r"[0-9A-Fa-f:.]+(%[\w.-]+)?", text, re.A) else None
    except ValueError:
        return None


def _parse_entry(entry: str) -> list[Host]:
    address, equals, gpus = entry.partition("=")
    if equals:
        _check_gpus(gpus)
    user = None
    if match := re.fullmatch(r"([^:]*)@(.*)", address):
        user, address = match.groups()
        if not _USER.fullmatch(user):
            raise _BadEntry(f"{quoted(user)} is not a user name")
    bracketed = re.fullmatch(r"\[([^\]]*)\](:.*)?", address)
    if literal := _ipv6(bracketed[1] if bracketed else address):
        names, transport = [literal], (bracketed[2] or "") if bracketed else ""
    else:
        pattern, colon, rest = address.partition(":")
        names, transport = _expand(pattern), colon + rest
        for name in names:
            if len(name) > _MAX_NAME:
                raise _BadEntry(f"a host name has at most {_MAX_NAME} characters")
            if not _NAME.fullmatch(name):
                raise _BadEntry(
                    f"{quoted(name)} is not a host name, which has letters, digits, '.', '_' and '-', "
                    "does not begin with '-' or '.', and is not a bare number"
                    + "; between two hosts goes a semicolon, a comma or a new line"
                    * (" " in name)
                )
    if transport:
        _check_transport(transport[1:])
    return [Host(name, user, transport + equals + gpus) for name in names]


def _entries(text: str) -> Iterator[str]:
    """Split at semicolons and line ends, and at commas that are neither in a range nor in a GPU list."""
    for part in re.split(r";|(?<!,)\n", text):
        entries: list[str] = []
        in_range = in_gpus = False
        for piece in part.split(","):
            if in_range or (in_gpus and re.fullmatch(r"[0-9*\s-]*", piece)):
                entries[-1] += f",{piece}"
            else:
                entries.append(piece)
                in_gpus = False
            in_gpus = in_gpus or "=" in piece
            if "[" in piece or "]" in piece:
                in_range = piece.rfind("[") > piece.rfind("]")
        yield from filter(None, map(str.strip, entries))


def _parse(sources: Iterable[tuple[str, str]], what: str) -> tuple[Host, ...]:
    hosts: dict[str, Host] = {}
    for place, text in sources:
        for entry in _entries(text):
            try:
                for host in _parse_entry(entry):
                    key = host.name.lower().rstrip(".")
                    if key in hosts:
                        raise _BadEntry(f"{hosts[key].name} is named twice")
                    hosts[key] = host
                    if len(hosts) > MAX_HOSTS:
                        raise _BadEntry(f"with it there are more than the limit of {MAX_HOSTS} hosts")
            except _BadEntry as error:
                raise Refusal("bad-hosts", f"Bad entry {quoted(entry)} in {place}: {error}.") from error
    if not hosts:
        raise Refusal("bad-hosts", f"There is no host in {what}.")
    return tuple(hosts.values())


def parse_host_list(text: str, what: str = "the host list") -> tuple[Host, ...]:
    return _parse([(what, text)], what)


def _clean_line(line: str) -> str:
    # A spreadsheet quotes cells, comments too, and pads rows with commas. Quotes become spaces, not
    # nothing, so that two names can never be run together.
    line, *comment = re.split(r"(?:^|(?<=[\s,;]))(?=#)", line.translate(_QUOTES), maxsplit=1)
    if comment and (formula := _FAILED_FORMULA.match(comment[0])):
        raise _BadEntry(f"{formula[0]} is a spreadsheet's failed formula, where a host may be missing")
    line = _SLOTS.sub("", line)
    if re.match(r"[\s;,]*(max[_-])?slots\s*=", line, re.IGNORECASE):
        raise _BadEntry("it has slots but no host")
    return " ".join(re.sub(r"(?<![,\t])\t", ";", line).split()).rstrip(",; ")


class _Table(NamedTuple):
    """The layout of a spreadsheet that has a row of headings."""

    delimiter: str
    width: int
    host_column: int

    def host_cell(self, line: str) -> str:
        is_comment = line.lstrip('" ').startswith("#")
        if self.width > 1 and is_comment and self.host_column and self.delimiter in line.rstrip(",;\t "):
            raise _BadEntry("it could be a comment or a row with a host; remove the # or the row")
        if is_comment or not line.strip(',;\t "') or (self.width == 1 and "\t" not in line.strip()):
            return line
        try:
            cells = next(csv.reader([line], delimiter=self.delimiter, strict=True, skipinitialspace=True))
        except csv.Error as error:
            raise _BadEntry("its quotes do not pair up, or a cell runs over several lines") from error
        if _clean_line(" ".join(cells[self.width :])):
            raise _BadEntry("it has more cells than there are headings")
        if not _clean_line(cell := "".join(cells[self.host_column : self.host_column + 1])):
            raise _BadEntry(f"it has no host in column {self.host_column + 1}")
        if _has_columns(cell):
            raise _BadEntry(f"its cell in column {self.host_column + 1} has a tab inside")
        if cell.strip().lower() in ("total", "sum"):
            raise _BadEntry("it is a row of totals, not a host; remove it")
        return cell


def _as_headings(line: str) -> _Table | None:
    """The layout that the first row announces, if it is no row of hosts."""
    line = line[:10_000].partition(" # ")[0].rstrip(",;\t ")
    delimiter = max("\t,;", key=line.count)
    cells = next(csv.reader([line], delimiter=delimiter))
    words = [re.sub(r"[\s_-]", "", cell.translate(_QUOTES).lower()) for cell in cells]
    for kind, headings in enumerate(_HEADINGS):
        if not (columns := [column for column, word in enumerate(words) if word in headings]):
            continue
        if len(columns) > 1:
            raise _BadEntry("several of its headings could be the hosts'; name just one of them hostname")
        others = set(words) - headings
        is_certain = kind == 0 or not others.isdisjoint(_OTHER_HEADINGS.union(*_HEADINGS))
        if is_certain and not any(re.search("[0-9]$", word) for word in others):
            return _Table(delimiter, len(cells), columns[0])
        if headings is not _HEADINGS[-1]:
            raise _BadEntry(
                f"{cells[columns[0]].strip()} could be a heading or a host. As a heading, call it hostname, and let no "
                f"other end in a digit; as a host, write {cells[columns[0]].strip()}=*"
            )
    return None


def _has_columns(line: str) -> bool:
    """Tabs part a name from its address more often than from another host."""
    cells = (cell.strip(' "') for cell in _SLOTS.sub("", line.partition("#")[0]).split("\t"))
    return any(a[-1] not in ",;" and b[0] not in ",;" for a, b in itertools.pairwise(filter(None, cells)))


def _host_lines(path: str) -> Iterator[tuple[str, str]]:
    table, is_first = None, True
    for number, line in enumerate(read_text(path, "host file", "bad-hosts").split("\n"), 1):
        place = f"line {number} of {quoted(path)}"
        try:
            # Excel's own way to name the delimiter.
            if number == 1 and re.fullmatch(r'"?sep=[,;\t]"?[,;\s]*', line):
                continue
            if is_first and _clean_line(line):
                is_first = False
                if table := _as_headings(line):
                    continue
            if table is None and _has_columns(line):
                raise _BadEntry("it has several columns; put a row of headings above, with hostname over the hosts")
            yield place, _clean_line(table.host_cell(line) if table else line)
        except _BadEntry as error:
            raise Refusal("bad-hosts", f"Bad row {quoted(line.strip())} in {place}: {error}.") from error


def read_host_file(path: str) -> tuple[Host, ...]:
    return _parse(_host_lines(path), f"the host file {quoted(path)}")
