"""Every public name of release a1957c3 imports from its old module, and accepts its old calls."""

import inspect
import pkgutil
from pathlib import Path

from tests.public_names import parameters

RELEASED = [line.split() for line in Path(__file__).with_name("released_names.txt").read_text().splitlines()]


def calls(old):
    """The shortest and the longest old call by position, and the longest by keyword. Each value is its name."""
    named = [each for each in old if not each.startswith("*")]
    for given in (named, [each for each in named if not each.endswith("=")]):
        by_position = [each.rstrip("=") for each in given if not each.startswith(":")]
        keyword_only = [each.strip(":=") for each in given if each.startswith(":")]
        yield by_position, {name: name for name in keyword_only}
    yield [], {name.strip(":="): name.strip(":=") for name in named}


def problem(name, old):
    try:
        found = pkgutil.resolve_name(name)
        if any(each.startswith("*") for each in old) or not (old or parameters(found)):
            return None
        for arguments, keywords in calls(old):
            bound = inspect.signature(found).bind(*arguments, **keywords)
            if moved := [key for key, value in bound.arguments.items() if key != value]:
                return f"{name}: the arguments now reach {moved}"
    except (ImportError, AttributeError, TypeError) as error:
        return f"{name}: {error}"
    return None


def test_every_released_name_imports_and_accepts_its_old_calls():
    assert len(RELEASED) > 1000
    assert [found for name, *old in RELEASED if (found := problem(name, old))] == []


def test_a_star_import_gives_the_old_names():
    names = {}
    exec("from mndiag.execution.launch import *\nfrom mndiag.result.moves import *", names)
    assert {"Flight", "Site", "next_move"} <= set(names)


def test_an_attempt_can_still_be_used_as_a_tuple():
    attempt = pkgutil.resolve_name("mndiag.journal.evidence:Attempt")("copy", 1, True, 700.0)._replace(launch=2)
    assert (tuple(attempt)[:3], attempt[3]) == (("copy", 2, True), 700.0)


def test_the_check_notices_a_break():
    assert problem("mndiag.findings:gone", [])
    assert problem("mndiag.findings:counted", ["number"])
    assert problem("mndiag.findings:counted", ["noun", "number"])
