"""Write the reports that --junit, --html and --prometheus name."""

import importlib
import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from mndiag.findings import Exit, Finding, Refusal, finding, quoted
from mndiag.journal.folder import is_journal, write_whole
from mndiag.request.undecodable import escaped_finding
from mndiag.result.records import Result

# The kind and the path of each.
ReportFiles = Sequence[tuple[str, str]]


def check_report_files(files: ReportFiles) -> None:
    """Refuse a report that would take the place of a journal, which is a run's only full record."""
    for kind, path in files:
        if is_journal(path):
            raise Refusal("bad-parameter", f"--{kind} {quoted(path)} would overwrite a run's journal.")


def with_problem(result: Result, problem: Finding) -> Result:
    """The result with a report that was lost, as its first finding."""
    status = min(Exit(result.exit_status), Exit.FILE, key=list(Exit).index)
    return replace(result, findings=(escaped_finding(problem), *result.findings), exit_status=int(status))


def write_once(result: Result, files: ReportFiles) -> tuple[Result, ReportFiles]:
    """Returns the result with what could not be written, and the files that could be written again."""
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
            result = with_problem(result, finding("cannot-write", message, remedy=remedy))
        else:
            if os.path.isfile(path):
                written.append((kind, path))
    return result, written


def write_reports(result: Result, files: ReportFiles) -> Result:
    """Write them all. If one fails, the others are written again, so that none shows a pass."""
    final, written = write_once(result, files)
    return result if final is result else write_once(final, written)[0]
