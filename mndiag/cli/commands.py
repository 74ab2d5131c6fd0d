"""What each command does."""

import os
import sys
import time
import traceback
from argparse import Namespace
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from mndiag import __version__
from mndiag.cli.arguments import Style
from mndiag.cli.output import show
from mndiag.cli.validation import Validated, named_hosts, validate
from mndiag.execution.signals import Signals
from mndiag.findings import Refusal, finding, quoted
from mndiag.journal.entries import FORMAT, Ended, Entry, Noted, Opened
from mndiag.journal.folder import RESULT, RunFolder, read_history
from mndiag.journal.history import History
from mndiag.reports.json_report import render_json
from mndiag.reports.text import as_text, printable, render_finding, render_request, render_text
from mndiag.request.parameters import NVLOOM, choose_run
from mndiag.result.judge import judge, without_run
from mndiag_workloads.messages import Simulation
from mndiag_workloads.testcases import SUITES, TESTCASES


def _contact_hosts(options: Namespace, valid: Validated, history: History, folder: RunFolder, signals: Signals) -> None:
    from mndiag.execution.progress import Progress
    from mndiag.execution.run import Access, Run
    from mndiag.hosts.reach import Reach

    rehearsal, simulation = valid.rehearsal, None
    if rehearsal is not None:
        scenario = msgspec.json.encode(rehearsal.scenario).decode()
        simulation = Simulation(scenario, valid.request.hosts, str(valid.log_dir.resolve()))
    reach = Reach(rehearsal is not None and not rehearsal.over_ssh, options.ssh_config, options.remote_python)
    access = Access(reach, valid.first_host, os.environ.get("DCGM_MNDIAG_MPIRUN_PATH"), simulation, valid.networks)
    with Progress(rehearsal is not None) as progress:
        Run(history, folder, access, signals, progress).carry_out()


def _list_testcases(options: Namespace, style: Style) -> int:
    described = {name: f"{testcase.description}." for name, testcase in TESTCASES.items()}
    if choose_run(options.run, options.parameters) == NVLOOM:
        described = {each.name: f"{each.description}. In {name}." for name, suite in SUITES.items() for each in suite}
    result = msgspec.structs.replace(without_run([], simulated=False), testcases=described)
    return show(result, "".join(f"{name}\n    {description}\n" for name, description in described.items()), style)


def selftest(options: Namespace, style: Style) -> int:
    from mndiag.cli.selftest import run_selftest

    return show(*run_selftest(options.gpu, options.size), style)


def run(options: Namespace, style: Style) -> int:
    if options.list_testcases:
        return _list_testcases(options, style)
    valid = validate(options)
    if options.dry_run:
        result = without_run(valid.notes, style.simulated, valid.request)
        return show(result, render_request(result), style)
    with Signals() as signals:
        started_at, folder = time.monotonic(), RunFolder(valid.log_dir, valid.request.parameters.run)
        history = History(Opened(FORMAT, __version__, datetime.now(UTC).isoformat(timespec="seconds"), valid.request))
        folder.record(history.opened)

        def record(entry: Entry) -> None:
            history.add(entry)
            folder.record(entry)

        for note in valid.notes:
            record(Noted(note))
        try:
            if valid.request.reason_to_skip is None:
                _contact_hosts(options, valid, history, folder, signals)
        except Exception as error:
            # Even a bug must not cost the results so far.
            traceback.print_exc()
            record(Noted(finding("internal-error", f"{type(error).__name__}: {error}")))
        record(Ended(round(time.monotonic() - started_at, 2)))

        # The files come first: after a hang-up there may be no screen to write to.
        run_dir = str(folder.path) if folder.exists else None
        result = judge(history, run_dir)
        folder.append(folder.logs["stdout"], render_text(result).encode())
        if folder.problem is None:
            folder.replace(RESULT, render_json(result))
        if folder.problem is not None:
            record(Noted(folder.problem))
            result = judge(history, run_dir)
            folder.replace(RESULT, render_json(result))
        folder.close()
        return show(result, render_text(result), style)


def report(options: Namespace, style: Style) -> int:
    result = judge(read_history(options.run_dir), options.run_dir)
    return show(result, render_text(result), style)


def stage(options: Namespace, style: Style) -> int:
    from mndiag.hosts.reach import Reach
    from mndiag.staging.stage import Staging

    if (hosts := named_hosts(options)) is None:
        raise Refusal("usage", "Name the hosts with --hostList or --hostfile.")
    if options.wheelhouse is not None and not os.path.isdir(options.wheelhouse):
        raise Refusal("bad-parameter", f"The wheelhouse {quoted(options.wheelhouse)} is not a folder.")
    reach = Reach(ssh_config=options.ssh_config, python=options.remote_python)
    staging = Staging(
        {host.name: host.user for host in hosts},
        reach,
        lambda news: print(f"mndiag: {printable(news)}\n", end="", file=sys.stderr),
    )
    result = without_run(staging.carry_out(options.wheelhouse, options.undo), simulated=False)
    return show(result, as_text([line for found in result.findings for line in render_finding(found)]), style)


def completion(options: Namespace, style: Style) -> int:
    from mndiag.cli.completion import completion_script

    return show(without_run([], simulated=False), completion_script(options.shell), style)


def schema(options: Namespace, style: Style) -> int:
    from mndiag.reports.schema import schema_text

    return show(without_run([], simulated=False), schema_text(), style)


COMMANDS: dict[str, Callable[[Namespace, Style], int]] = {
    "run": run,
    "accept": run,
    "inventory": run,
    "completion": completion,
    "schema": schema,
    "report": report,
    "selftest": selftest,
    "stage": stage,
}
