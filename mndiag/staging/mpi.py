"""Choosing between the site's Open MPI and the wheel. All ranks of a job need the same one."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from mndiag.findings import Finding, finding, with_command
from mndiag.hosts.transport import Transport
from mndiag.request.commands import command_line, stage_command
from mndiag.request.names import fold
from mndiag.staging.racks import Rack
from mndiag.staging.wheels import HostFacts


def _has_wheel(flavour_name: str) -> bool:
    return flavour_name.endswith("-openmpi")


def choose_site_mpi(hosts: Collection[HostFacts], racks: Collection[Rack]) -> str | None:
    """The version of the site's Open MPI if these hosts should use it, or None for the wheel.

    `racks` are those whose other hosts were staged earlier and will not change now.
    """
    versions = {facts.open_mpi for facts in hosts}
    if len(versions) != 1:
        return None
    own = [facts.flavour for facts in hosts if facts.flavour]
    if racks:
        rest_has_wheel = any(rack.site_mpi is None for rack in racks)
    elif own:
        rest_has_wheel = any(map(_has_wheel, own))
    else:
        rest_has_wheel = any(_has_wheel(name) for facts in hosts for name in facts.neighbours)
    return None if rest_has_wheel else versions.pop()


def _describe(site_mpi: str | None) -> str:
    return f"the site's Open MPI {site_mpi}" if site_mpi else "the Open MPI that mndiag brings"


def _command_for_whole(rack: Rack, transport: Transport) -> str:
    """The command that stages a rack, of which the present job may hold only a part."""
    new_job = transport.job_command(list(rack.users))
    command = stage_command(rack.users, rack.users, replace(transport.facts(), supplies_hosts=bool(new_job)))
    return f"{command_line(new_job)} {command}" if new_job else command


def warn_of_mismatch(
    staged: Collection[str], site_mpi: str | None, racks: Collection[Rack], transport: Transport
) -> Iterator[Finding]:
    """A warning for each rack whose Open MPI the hosts just staged could not be given."""
    for rack in racks:
        hosts = [host for host in rack.users if host in staged]
        if hosts and rack.site_mpi != site_mpi:
            command = _command_for_whole(rack, transport)
            message = (
                f"{fold(hosts)}: staged with {_describe(site_mpi)}, but {fold(rack.users.keys() - set(staged))} "
                f"had {_describe(rack.site_mpi)} when last staged. A run needs the same one on all hosts."
            )
            found = finding("mpi-unusable", message, hosts, severity="warning")
            yield with_command(found, "Stage the whole rack together:", command)
