"""Printing a Result, and turning it into the process's exit status."""

import contextlib
import errno
import importlib
import os
import sys
from pathlib import Path
from typing import TextIO

from msgspec.structs import replace

from mndiag.cli.arguments import Style
from mndiag.findings import Exit, Finding, finding, quoted
from mndiag.journal.folder import write_whole
from mndiag.reports.json_report import render_json
from mndiag.reports.text import as_text, render_finding
from mndiag.result.judge import without_run
from mndiag.result.records import Result


def _write(stream: TextIO | None, data: bytes) -> bool:
    """False if a report was lost. A reader that has gone, or a hung-up terminal, loses nothing."""
    if stream is None:
        return True
    try:
        stream.buffer.write(data)
        stream.flush()
    except OSError as error:
        # Else Python fails again on its own last flush, and replaces the exit status.
        was_file = os.path.isfile(f"/proc/self/fd/{stream.fileno()}")
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return isinstance(error, BrokenPipeError) or (error.errno != errno.ENOSPC and not was_file)
    return True


def _exit_status(status: int, style: Style) -> int:
    as_dcgmi: dict[int, int] = {Exit.FAIL: 0, Exit.SKIP: 0, Exit.USAGE: 1}
    return as_dcgmi.get(status, status) if style.dcgmi_status else status


def _write_files(result: Result, style: Style) -> Result:
    """Also for a refusal, so that CI never finds an earlier run's pass in their place."""
    problems = []
    for kind, path in style.files:
        try:
            write_whole(Path(path), importlib.import_module(f"mndiag.reports.{kind}").render(result))
        except OSError as error:
            remedy = "Name another file; `mndiag report` writes it from the run folder."
            problems.append(finding("cannot-write", f"Cannot write {quoted(path)}: {error.strerror}.", remedy=remedy))
            _write(sys.stderr, as_text(render_finding(problems[-1], wrap=False)).encode())
    if not problems:
        return result
    status = min(Exit(result.exit_status), Exit.FILE, key=list(Exit).index)
    return replace(result, findings=(*problems, *result.findings), exit_status=int(status))


def show(result: Result, text: str, style: Style) -> int:
    result = _write_files(result, style)
    status = result.exit_status
    if not style.json and sys.stdout is not None and sys.stdout.isatty():
        from mndiag.reports.colour import colourise

        text = colourise(text)
    if not _write(sys.stdout, render_json(result) if style.json else text.encode()):
        _write(sys.stderr, b"Error: the report could not be written to stdout.\n")
        status = min(Exit(status), Exit.FILE, key=list(Exit).index)
    return _exit_status(int(status), style)


def show_refusal(problem: Finding, style: Style) -> int:
    result = without_run([problem], style.simulated)
    lead = "PARSE ERROR:\n" if problem.code == "usage" and style.dcgmi_status else ""
    _write(sys.stderr, (lead + as_text(render_finding(problem, wrap=False))).encode())
    return show(result, "", style)
