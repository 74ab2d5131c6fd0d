"""The ports that an agent opens while the head checks the network."""

import asyncio

from mndiag_workloads import mpi_settings, tcp_check
from mndiag_workloads.tcp_messages import Listen, Listening


class Listeners:
    """One port where a rank would listen, and one where mpirun would."""

    def __init__(self) -> None:
        self._servers: list[asyncio.Server] = []

    async def open(self, order: Listen) -> Listening:
        self.close()
        tcp_check.allow_many_connections()
        try:
            for ports in (mpi_settings.rank_ports(order.settings), mpi_settings.daemon_ports(order.settings)):
                self._servers.append(await tcp_check.listen(order.token, ports))
        except OSError as error:
            return Listening(error=error.strerror)
        for_ranks, for_mpirun = map(tcp_check.port_of, self._servers)
        return Listening(for_ranks, for_mpirun)

    def close(self) -> None:
        while self._servers:
            self._servers.pop().close()
