"""The site's map from links and GPU positions to switch trays and cable cartridges."""

from typing import Annotated, Any

import msgspec

from mndiag.findings import Refusal, check_keys, quoted
from mndiag.request.textfile import parse_toml, read_text
from mndiag_workloads.wire import Record

MOST_PARTS = 256
_LONGEST_NAME = 80
_Indices = tuple[Annotated[int, msgspec.Meta(ge=0, le=63)], ...]
# For each kind of part: the key that it must have.
_NEEDED = {"switch": "links", "cartridge": "gpus"}


class WiredPart(Record, frozen=True):
    """A switch tray or a cartridge. It carries these links of the GPUs with these indices; empty means all."""

    name: str
    links: _Indices = ()
    gpus: _Indices = ()

    def carries(self, gpu: int, link: int) -> bool:
        return (not self.gpus or gpu in self.gpus) and (not self.links or link in self.links)


class Wiring(Record, frozen=True):
    """The parts that the trays of a rack share. Entries with the same name are one part."""

    switches: tuple[WiredPart, ...] = ()
    cartridges: tuple[WiredPart, ...] = ()


def _overlap(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    return not first or not second or not set(first).isdisjoint(second)


def _part(kind: str, table: dict[str, Any], earlier: list[WiredPart]) -> WiredPart:
    check_keys(table, WiredPart.__struct_fields__)
    part = msgspec.convert(table, WiredPart)
    if not (part.name.strip() and part.name.isprintable() and len(part.name) <= _LONGEST_NAME):
        raise ValueError(f"The name must be 1 to {_LONGEST_NAME} printable characters")
    for key in ("links", "gpus"):
        indices = getattr(part, key)
        if not indices and (key in table or key == _NEEDED[kind]):
            raise ValueError(f"It needs at least one index in {key}, as in {key} = [0, 1]")
        if len(set(indices)) < len(indices):
            raise ValueError(f"An index appears twice in {key}")
    for other in earlier:
        if other.name != part.name and _overlap(other.links, part.links) and _overlap(other.gpus, part.gpus):
            raise ValueError(f"{quoted(part.name)} and {quoted(other.name)} both claim the same link of the same GPU")
    return part


def read_wiring(path: str) -> Wiring:
    """Read a wiring file. Raises a Refusal that says what is wrong with it."""
    text, place = read_text(path, "wiring file", "bad-wiring"), ""
    parts: dict[str, list[WiredPart]] = {kind: [] for kind in _NEEDED}
    try:
        file = parse_toml(text)
        check_keys(file, tuple(_NEEDED))
        for kind, tables in file.items():
            place = ""
            if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
                raise ValueError(f"Start each {kind} with the line [[{kind}]]")
            if len(tables) > MOST_PARTS:
                raise ValueError(f"It has {len(tables):,} [[{kind}]] entries, and the limit is {MOST_PARTS}")
            for number, table in enumerate(tables, 1):
                place = f"{kind} {number} of "
                parts[kind].append(_part(kind, table, parts[kind]))
        if not any(parts.values()):
            raise ValueError("It has no [[switch]] and no [[cartridge]]")
    except (ValueError, RecursionError) as error:
        sentence = str(error) if str(error).endswith((".", "?")) else f"{error}."
        raise Refusal("bad-wiring", f"In {place}the wiring file {quoted(path)}: {sentence}") from error
    return Wiring(tuple(parts["switch"]), tuple(parts["cartridge"]))
