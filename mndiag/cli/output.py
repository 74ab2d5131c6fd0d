"""Printing a Result, and turning it into the process's exit status."""

import contextlib
import errno
import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from msgspec.structs import replace

from mndiag.cli.arguments import Style
from mndiag.findings import Exit, Finding, Refusal, finding, quoted
from mndiag.journal.folder import is_journal, write_whole
from mndiag.reports.json_report import render_json
from mndiag.reports.text import as_text, render_finding
from mndiag.request.undecodable import escaped_finding
from mndiag.result.records import Result
from mndiag.verdict.judge import without_run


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


def _with_problem(result: Result, problem: Finding) -> Result:
    _write(sys.stderr, as_text(render_finding(problem, wrap=False)).encode())
    status = min(Exit(result.exit_status), Exit.FILE, key=list(Exit).index)
    return replace(result, findings=(problem, *result.findings), exit_status=int(status))


def check_report_files(style: Style) -> None:
    """Refuse a report that would take the place of a journal, which is a run's only full record."""
    for kind, path in style.files:
        if is_journal(path):
            raise Refusal("bad-parameter", f"--{kind} {quoted(path)} would overwrite a run's journal.")


def _write_files(result: Result, files: Sequence[tuple[str, str]]) -> tuple[Result, list[tuple[str, str]]]:
    """The result with what could not be written, and the files that could be written again."""
    written = []
    for kind, path in files:
        if is_journal(path):
            # This was refused, and the refusal is being written to the other files.
            continue
        try:
            write_whole(Path(path), importlib.import_module(f"mndiag.reports.{kind}").render(result))
        except OSError as error:
            remedy = "Name another file; `mndiag report` writes it from the run folder."
            message = f"Cannot write {quoted(path)}: {error.strerror}."
            if os.path.isfile(path) and os.path.getsize(path):
                message += " The old file could not be removed either: it is not this run's report."
            result = _with_problem(result, finding("cannot-write", message, remedy=remedy))
        else:
            if os.path.isfile(path):
                written.append((kind, path))
    return result, written


def show(result: Result, text: str, style: Style) -> int:
    """Write the reports, and return the exit status. On a terminal, styled text is printed in colour."""
    # Also for a refusal, so that CI never finds an earlier run's pass in the files' place.
    shown, written = _write_files(result, style.files)
    if not style.json and sys.stdout is not None and sys.stdout.isatty():
        from mndiag.reports.colour import colourise

        text = colourise(text)
    if not _write(sys.stdout, render_json(shown) if style.json else text.encode()):
        remedy = "Free some space, or send it elsewhere."
        shown = _with_problem(shown, finding("cannot-write", "The report could not be written to stdout.", (), remedy))
    if shown is not result:
        # No file may show a pass when the exit status does not.
        shown, _ = _write_files(shown, written)
    return _exit_status(shown.exit_status, style)


def show_refusal(problem: Finding, style: Style) -> int:
    problem = escaped_finding(problem)
    result = without_run([problem], style.simulated)
    lead = "PARSE ERROR:\n" if problem.code == "usage" and style.dcgmi_status else ""
    _write(sys.stderr, (lead + as_text(render_finding(problem, wrap=False))).encode())
    return show(result, "", style)
