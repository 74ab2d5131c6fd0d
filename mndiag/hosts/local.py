"""The local transport: every host is a shell on this machine. Simulations and the selftest use it."""

from contextlib import ExitStack

from mndiag.hosts.channel import Channel, ProcessChannel
from mndiag.hosts.transport import Transport
from mndiag.request.hostlist import Host


class LocalTransport(Transport):
    """Starts each script as a child process."""

    is_local = True

    def open(self, host: Host, script: str, until_logged_in: ExitStack) -> Channel:
        return ProcessChannel(["/bin/sh", "-c", script])
