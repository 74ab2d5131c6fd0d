"""Paths and variables may hold bytes that are not UTF-8. JSON cannot, so they are stored as `\\xff`."""

import re
import shlex

from msgspec.structs import replace

from mndiag.findings import Finding

_ESCAPED_BYTE = r"x[89a-f][0-9a-f]"


def escaped(text: str) -> str:
    """The text with each such byte written as an escape."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def escaped_finding(found: Finding) -> Finding:
    if problem := found.data.host_problem:
        found = replace(found, data=replace(found.data, host_problem=escaped(problem)))
    command = found.command and escaped(found.command)
    return replace(found, message=escaped(found.message), remedy=escaped(found.remedy), command=command)


def shell_word(text: str) -> str:
    """Quote escaped text for bash or zsh, which then pass the original bytes."""
    if not re.search(rf"\\{_ESCAPED_BYTE}", text):
        return shlex.quote(text)
    return "$'" + re.sub(rf"'|\\(?!{_ESCAPED_BYTE})", r"\\\g<0>", text) + "'"
