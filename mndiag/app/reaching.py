"""From the options to the transport that reaches a run's hosts."""

from msgspec.structs import replace

from mndiag.app.options import Options
from mndiag.hosts.choice import make_transport
from mndiag.hosts.transport import Transport, TransportOptions
from mndiag.request.records import Request


def transport_options(options: Options) -> TransportOptions:
    """Pick out the options that a transport may read."""
    return TransportOptions(options.transport, options.ssh_config, options.remote_python)


def transport_for(options: Options, request: Request) -> tuple[Transport, Request]:
    """Make the transport that validation chose, and add the job's GPUs to the request. This may ask a scheduler."""
    facts = request.transport_facts
    transport = make_transport(facts.name, transport_options(options), facts.supplies_hosts)
    gpus = transport.allocated_gpus()
    # Simulated GPUs are not those that the scheduler counts.
    if request.simulate is None:
        request = request.with_transport(replace(facts, allocated_gpus=gpus))
    return transport, request
