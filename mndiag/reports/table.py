"""dcgmi's table, cell for cell."""

from collections.abc import Iterator

from mndiag.journal.folder import LOGS
from mndiag.reports import dcgmi
from mndiag.result.records import Result

_LABEL, _VALUE, _WRAP = 25, 46, 45
_RULE = f"+{'-' * (_LABEL + 2)}+{'-' * (_VALUE + 2)}+"


def _row(label: str, value: object) -> str:
    cells = ((label, _LABEL), (str(value), _VALUE))
    return (
        "| "
        + " | ".join(text.ljust(width) if len(text) <= width else f"{text[: width - 3]}..." for text, width in cells)
        + " |"
    )


def _section(title: str) -> str:
    return f"|{f'-----  {title}  '.ljust(_LABEL + 2, '-')}+{'-' * (_VALUE + 2)}|"


def _wrapped(labels: list[str], text: str) -> Iterator[str]:
    text = " ".join(dcgmi.clipped(f"Error: {text}").split())
    pieces = [text[start : start + _WRAP] for start in range(0, len(text), _WRAP)]
    for number in range(max(len(labels), len(pieces))):
        yield _row("".join(labels[number : number + 1]), "".join(pieces[number : number + 1]))


def _metadata(result: Result) -> Iterator[str]:
    hosts = dcgmi.hosts_with_gpus(result)
    drivers = {host.driver_version or "unknown" for host, _ in hosts}
    yield _section("Metadata")
    yield _row(f"{dcgmi.TEST_NAME} Test", "Fail" if result.status == "Error" else result.status)
    if len(drivers) == 1:
        yield _row("Driver Version", *drivers)
        yield _row("DCGM Version", f"mndiag {result.version}")
    yield _row("Hosts Found", len(hosts))
    yield _row("Hosts With Errors", sum(any(gpu.status == "Fail" for gpu in gpus) for _, gpus in hosts))
    if dcgmi.is_all_pairs(result):
        yield _row("Pairs Planned", result.pairs.planned)
        yield _row("Pairs Passed", result.pairs.passed)
        yield _row("Pairs Failed", result.pairs.failed)
        if result.pairs.untested:
            yield _row("Pairs Untested", result.pairs.untested)
    for host_id, (host, _) in enumerate(hosts):
        yield _row("" if host_id else "Host List", f"{host_id}: {host.name}")
    if hosts:
        yield _row("Total GPUs", len(result.gpus))


def _host_details(result: Result, errors: list[dcgmi.Error]) -> Iterator[str]:
    drivers_differ = len({host.driver_version for host in result.hosts}) > 1
    yield _section("Host Details")
    for host_id, (host, gpus) in enumerate(dcgmi.hosts_with_gpus(result)):
        found = {gpu.status for gpu in gpus}
        yield _row(f"Host {host_id}", next((each for each in ("Fail", "Not Run", "Pass") if each in found), "Skip"))
        if drivers_differ:
            yield _row("  Driver Version", host.driver_version or "unknown")
            yield _row("  DCGM Version", f"mndiag {result.version}")
        if found == {"Pass"}:
            yield _row(f"  GPUs: {', '.join(str(dcgmi.gpu_index(gpu)) for gpu in gpus)}", "Pass")
            continue
        for gpu in gpus:
            yield _row(f"  GPU {dcgmi.gpu_index(gpu)}", gpu.status)
            for error in errors:
                if error.gpus == (gpu.id,):
                    yield from _wrapped([], error.text)


def _error_summary(result: Result, errors: list[dcgmi.Error]) -> Iterator[str]:
    host_ids = {host.name: number for number, (host, _) in enumerate(dcgmi.hosts_with_gpus(result))}
    yield _section("Error Summary")
    for error in errors:
        if len(error.gpus) == 2:
            labels = [dcgmi.gpu_name(error.gpus[0]), f"<-> {dcgmi.gpu_name(error.gpus[1])}"]
        elif error.gpus:
            host, _, index = error.gpus[0].rpartition("/")
            labels = [f"Host {host_ids[host]} (GPU {index})"]
        else:
            labels = ["GPU Pairs" if error.omitted else "Global Error"]
        yield from _wrapped(labels, error.text)


def render_table(result: Result) -> list[str]:
    errors = dcgmi.errors(result)
    lines = [_RULE, _row("Diagnostic", "Result"), _RULE.replace("-", "="), *_metadata(result)]
    if result.hosts:
        lines += _host_details(result, errors)
    if errors:
        lines += _error_summary(result, errors)
    if dcgmi.is_all_pairs(result) and result.run_dir:
        lines += [_section("Log Files"), *(_row(stream, f"{result.run_dir}/{name}") for stream, name in LOGS.items())]
    return [*lines, _RULE]
