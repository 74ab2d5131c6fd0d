"""From options and the environment to a request, before any host is contacted."""

import math
import os
import re
import secrets
from argparse import Namespace
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from mndiag.cli.earlier import read_baseline, read_retest
from mndiag.findings import Finding, Refusal, finding, quoted, suggestion
from mndiag.inventory.skus import SKUS_BY_NAME
from mndiag.request.hostlist import Host, parse_host_list, read_host_file
from mndiag.request.names import fold, host_of, listed
from mndiag.request.parameters import NVLOOM, RUN_NAME, Parameters, acceptance_parameters, parse_parameters
from mndiag.request.policy import Policy, read_policy
from mndiag.request.records import SMALLEST_JUDGED_MIB, Baseline, Request
from mndiag.request.scenario import Rehearsal, load_scenario
from mndiag.request.undecodable import escaped
from mndiag.request.wiring import read_wiring
from mndiag_workloads.testcases import BY_NAME

_UUID_LENGTH = 40
_DEFAULT_SOAK_S = 60


class Validated(NamedTuple):
    request: Request
    notes: list[Finding]
    rehearsal: Rehearsal | None
    first_host: str
    log_dir: Path
    networks: tuple[str, ...]


def _number(option: str, text: str | None, below: float = math.inf) -> float | None:
    if text is None:
        return None
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]*)?|\.[0-9]+", text) or not 0 < float(text) < below:
        limit = f" and below {below:g}" if below < math.inf else ""
        raise Refusal("bad-parameter", f"{option} is {quoted(text)}; it takes a plain decimal number above 0{limit}.")
    return float(text)


def _whole(option: str, text: str | None) -> int | None:
    if text is not None and not re.fullmatch(r"[0-9]{1,15}", text):
        raise Refusal("bad-parameter", f"{option} is {quoted(text)}; it takes a whole number of up to 15 digits.")
    return None if text is None else int(text)


def _networks(given: str | None) -> tuple[str, ...]:
    """dcgmi's mpirun inherits Open MPI's own variable, so it is honoured here too."""
    text = os.environ.get("OMPI_MCA_btl_tcp_if_include") if given is None else given  # noqa: SIM112
    if text is not None and not re.fullmatch(r"\w[\w.:/-]*(,\w[\w.:/-]*)*", text, re.ASCII):
        raise Refusal("bad-parameter", f"The MPI network {quoted(text)} is not like eth0 or 10.1.0.0/16.")
    return tuple(text.split(",")) if text else ()


def _device_id(source: str, item: str, names: Collection[str] = ()) -> str:
    """dcgmi's variable may follow a device ID with a subsystem ID."""
    if match := re.fullmatch(r"(?:0x)?([0-9a-f]{4})(?:[0-9a-f]{4})?", item):
        return match[1]
    accepted = f" The accepted names are {', '.join(sorted(names))}." if names else ""
    raise Refusal(
        "bad-parameter", f"{source} has {quoted(item)}; a PCI device ID is four hex digits, as 2941.{accepted}"
    )


def _skus(given: list[str]) -> list[str]:
    """The PCI device IDs to accept. In the option, `b200` is a name, though it is also four hex digits."""

    def items(text: str) -> Iterable[str]:
        return filter(None, "".join(text.lower().split()).split(","))

    variable = "DCGM_MNDIAG_SUPPORTED_SKUS"
    skus = [_device_id(variable, item) for item in items(os.environ.get(variable, ""))]
    for item in items(",".join(given)):
        skus += SKUS_BY_NAME.get(item) or [_device_id("--allow-sku", item, SKUS_BY_NAME)]
    return skus


def _places(option: str, given: list[str], hosts: tuple[str, ...]) -> tuple[str, ...]:
    """Hosts and GPUs, with ranges expanded. Whether a GPU exists is known only after the inventory."""
    places: list[str] = []
    for item in (item.strip() for text in given for item in re.split(r"[;,](?![^\[]*\])", text)):
        if item.upper().startswith("GPU-") and len(item) == _UUID_LENGTH:
            places.append(escaped(item))
            continue
        names, slash, index = item.partition("/")
        if not names or (slash and not re.fullmatch(r"[0-9]{1,4}", index)):
            raise Refusal("bad-parameter", f"{option} is {quoted(item)}; it takes a host, host/index or a GPU's UUID.")
        for host in parse_host_list(names, option):
            if host.name.lower() not in map(str.lower, hosts):
                raise Refusal(
                    "unknown-gpu",
                    f"{option} names {host.name}, which is not a host of this run.{suggestion(host.name, hosts)}",
                )
            places.append(f"{host.name}/{int(index)}" if slash else host.name)
    return tuple(places)


def _first_host(address: str, hosts: tuple[str, ...]) -> str:
    named = parse_host_list(address, "--hostEngineAddress")[0].name
    for host in hosts:
        if host.lower() == named.lower():
            return host
    if named.startswith(("localhost", "127.")):
        return hosts[0]
    # As in dcgmi, a short name stands for the full one.
    if len(alike := [host for host in hosts if host.lower().startswith(f"{named.lower()}.")]) == 1:
        return alike[0]
    raise Refusal(
        "bad-hosts", f"--hostEngineAddress {quoted(named)} is not one of the hosts.{suggestion(named, hosts)}"
    )


def _reach_options(options: Namespace, earlier: Request | None) -> tuple[str, ...]:
    given = [
        ("--simulate", options.simulate),
        ("--ssh-config", options.ssh_config),
        ("--remote-python", options.remote_python),
    ]
    given += [("--mpi-network", options.mpi_network)]
    given += [("--allow-sku", sku) for sku in options.allow_sku or (earlier.skus if earlier else ())]
    return tuple(escaped(word) for option in given if option[1] is not None for word in option)


def named_hosts(options: Namespace) -> tuple[Host, ...] | None:
    if options.ssh_config not in (None, "none") and not os.access(options.ssh_config, os.R_OK):
        raise Refusal("bad-parameter", f"Cannot read the SSH configuration {quoted(options.ssh_config)}.")
    if options.hostList is not None:
        return parse_host_list(options.hostList)
    return None if options.hostfile is None else read_host_file(options.hostfile)


def slurm_hosts() -> tuple[Host, ...] | None:
    """Those of the allocation that this process is in, if any."""
    names = os.environ.get("SLURM_JOB_NODELIST") if "SLURM_JOB_ID" in os.environ else None
    return parse_host_list(names, "SLURM_JOB_NODELIST") if names else None


def _work(options: Namespace, earlier: Request | None) -> tuple[Parameters, list[str], Policy | None]:
    if options.command != "accept":
        items = options.parameters + ([] if options.gpuPairs is None else [f"{RUN_NAME}.gpuPairs={options.gpuPairs}"])
        chosen = parse_parameters(options.run, items, earlier.parameters if earlier else None)
        if earlier and not set(earlier.parameters.soak_testcases) <= set(chosen[0].soak_testcases):
            raise Refusal("bad-parameter", "The run to be retested had a soak, which these testcases would leave out.")
        return *chosen, earlier.policy if earlier else None
    policy, soak_s = Policy() if options.policy is None else read_policy(options.policy), _whole("--soak", options.soak)
    if soak_s is not None and not 0 < soak_s < 2**31:
        raise Refusal("bad-parameter", f"--soak is {soak_s}; it takes from 1 to {2**31 - 1} seconds.")
    return *acceptance_parameters(options.parameters, soak_s or policy.soak_s or _DEFAULT_SOAK_S), policy


def _limits(
    options: Namespace, earlier: Request | None, parameters: Parameters, policy: Policy | None
) -> tuple[float | None, float | None, Baseline | None]:
    """The floor, the deviation and the baseline. A retest is held to the limits that the earlier run failed."""
    floor = _number("--min-bandwidth", options.min_bandwidth) or (earlier.min_gb_per_s if earlier else None)
    deviation = _number("--max-deviation", options.max_deviation, 100)
    deviation = deviation or next((each.max_deviation_percent for each in (earlier, policy) if each), None)
    baseline_dir = options.baseline or (earlier.baseline.run_dir if earlier and earlier.baseline else options.baseline)
    if (floor or deviation or policy or baseline_dir is not None) and parameters.size_mib < SMALLEST_JUDGED_MIB:
        raise Refusal(
            "bad-parameter",
            f"A limit on speed would judge nothing: copies of {parameters.size_mib} MiB are too small to measure it. "
            f"Use buffers of {SMALLEST_JUDGED_MIB} MiB or more.",
        )
    one_way = any(BY_NAME[name].is_judged for name in parameters.testcases)
    if not one_way and (baseline_dir is not None or ((floor or deviation) and not parameters.soak_s)):
        message = "A limit on speed would judge nothing: only one-way copies between two GPUs are held to one."
        raise Refusal("bad-parameter", message)
    if earlier and earlier.baseline and not options.baseline and earlier.parameters == parameters:
        # The journal has all that is needed of the baseline, whose folder may have moved since.
        return floor, deviation, earlier.baseline
    simulated = options.simulate is not None
    return floor, deviation, None if baseline_dir is None else read_baseline(baseline_dir, simulated, parameters)


def _notes(hosts: tuple[Host, ...], ignored_keys: list[str], parameters: Parameters) -> list[Finding]:
    notes = [finding("ignored", f"{key} changes nothing in this run.") for key in ignored_keys]
    if parameters.run == NVLOOM and 0 < parameters.size_mib < SMALLEST_JUDGED_MIB:
        message = f"buffer_size is in bytes, rounded up to {parameters.size_mib} MiB: too small for speed to be judged."
        notes.append(finding("ignored", message))
    if suffixed := [host for host in hosts if host.ignored]:
        entries = listed(host.name + host.ignored for host in suffixed)
        message = (
            f"Ports, sockets and GPU lists concern dcgmi's host engine and are ignored: {entries}. "
            "All GPUs are tested unless --exclude names them, and the SSH port comes from SSH's configuration."
        )
        notes.append(finding("ignored", message, (host.name for host in suffixed)))
    return notes


def validate(options: Namespace) -> Validated:
    simulated = options.simulate is not None
    retest = read_retest(options.retest, simulated) if options.retest is not None else None
    earlier = retest.request if retest else None
    if earlier and options.per_domain:
        raise Refusal("usage", "--retest is for one rack, and excludes --per-domain.")
    hosts = named_hosts(options)
    allocation = slurm_hosts() if hosts is None else None
    if hosts is None and earlier:
        hosts = tuple(Host(name, earlier.users.get(name)) for name in earlier.hosts)
    if hosts is None and allocation is None and not simulated:
        raise Refusal("usage", "Name the hosts with --hostList or --hostfile, or try --simulate healthy.")
    parameters, ignored_keys, policy = _work(options, earlier)
    rehearsal = load_scenario(options.simulate, hosts, allocation) if simulated else None
    hosts = rehearsal.hosts if rehearsal else hosts or allocation or ()
    names = tuple(host.name for host in hosts)
    if retest and (
        absent := sorted({host_of(gpu) for pair in (*(retest.pairs or ()), retest.gpus) for gpu in pair} - set(names))
    ):
        raise Refusal("bad-hosts", f"--retest has work left on {listed(absent)}, which this run does not name.")

    floor, deviation, baseline = _limits(options, earlier, parameters, policy)
    seed, expect_gpus = _whole("--seed", options.seed), _whole("--expect-gpus", options.expect_gpus)
    if expect_gpus is None:
        expect_gpus = next((each.expect_gpus for each in (earlier, policy) if each), None)
    notes = _notes(hosts, ignored_keys, parameters)
    if options.focus and parameters.soak_s:
        notes.append(finding("ignored", "--focus does not narrow the soak, which always loads all GPUs."))
    if policy is not None and expect_gpus is None:
        notes.append(
            finding(
                "count-unstated", "No GPU count is stated, so a host that is missing from the list would go unseen."
            )
        )
    request = Request(
        hosts=names,
        parameters=parameters,
        schedule=options.schedule or ("sequential" if parameters.all_pairs and policy is None else "rounds"),
        seed=seed if seed is not None else earlier.seed if earlier else secrets.randbits(32),
        simulate=options.simulate and escaped(options.simulate),
        simulated_transfer_s=rehearsal.scenario.seconds_per_transfer if rehearsal else 0.0,
        step_timeout_s=_number("--step-timeout", options.step_timeout),
        skus=tuple(dict.fromkeys((*_skus(options.allow_sku), *(earlier.skus if earlier else ())))),
        exclude=_places("--exclude", options.exclude, names) or (earlier.exclude if earlier else ()),
        focus=_places("--focus", options.focus, names),
        retest=retest.pairs if retest else None,
        retest_gpus=retest.gpus if retest else (),
        earlier_gpus=retest.earlier_gpus if retest else (),
        failed_testcases=retest.failed_testcases if retest else (),
        min_gb_per_s=floor,
        max_deviation_percent=deviation,
        baseline=baseline,
        users={host.name: host.user for host in hosts if host.user},
        reach_options=_reach_options(options, earlier),
        expect_gpus=expect_gpus,
        inventory_only=options.command == "inventory",
        per_domain=options.per_domain,
        via_slurm=(rehearsal is None or rehearsal.over_ssh) and set(hosts) <= set(allocation or ()),
        policy=policy,
        wiring=read_wiring(options.wiring) if options.wiring is not None else earlier.wiring if earlier else None,
        strict=options.strict,
        keep_going=options.keep_going or (earlier is not None and earlier.keep_going),
    )
    if not request.contacted_hosts:
        raise Refusal("bad-parameter", f"--exclude names every host, so nothing is left to test: {fold(names)}.")
    if excluded := request.excluded_hosts:
        notes.append(finding("host-excluded", f"{fold(excluded)}: named in --exclude, and not contacted.", excluded))
    log_dir = Path(os.environ.get("DCGM_HOME_DIR", "logs") if options.log_dir is None else options.log_dir)
    return Validated(
        request,
        notes,
        rehearsal,
        _first_host(options.hostEngineAddress, names),
        log_dir,
        _networks(options.mpi_network),
    )
