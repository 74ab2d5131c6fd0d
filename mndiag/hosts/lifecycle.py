"""Doing a run's work between its transport's set-up and clean-up."""

from collections.abc import Callable, Sequence

from mndiag.findings import Finding, finding
from mndiag.hosts.channel import Unreachable
from mndiag.hosts.descriptors import check_descriptors, out_of_descriptors
from mndiag.hosts.transport import Transport
from mndiag.request.hostlist import Host


def use_transport(
    transport: Transport, hosts: Sequence[Host], work: Callable[[], None], is_cancelled: Callable[[], bool]
) -> list[Finding]:
    """Set the transport up, do the work, and always clean up. Returns the problems that concern no one host."""
    if findings := check_descriptors(len(hosts)):
        return findings
    try:
        findings += _set_up(transport, hosts, is_cancelled)
        if not findings:
            work()
    except (OSError, ImportError) as error:
        # The channels may have taken the last descriptor just before the work needed one.
        if (closed := out_of_descriptors(error)) is None:
            raise
        findings.append(finding(closed.code, f"The run stopped because {closed.reason}."))
    finally:
        findings += _clean_up(transport)
    return findings


def _set_up(transport: Transport, hosts: Sequence[Host], is_cancelled: Callable[[], bool]) -> list[Finding]:
    try:
        transport.set_up(hosts, is_cancelled)
    except Unreachable as error:
        return [finding("transport-failed", f"The {transport.name} transport could not be set up: {error}.")]
    return []


def _clean_up(transport: Transport) -> list[Finding]:
    try:
        transport.clean_up()
    except Unreachable as error:
        message = f"The {transport.name} transport could not clean up: {error}."
        return [finding("cleanup-unconfirmed", message, remedy="Remove what is left by hand.")]
    return []
