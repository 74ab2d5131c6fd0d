"""Decide what carried a rank's data, from NCCL's log and the byte counters. It does no input or output."""

from collections.abc import Iterable
from typing import NamedTuple

from mndiag_workloads.runners.nccl.log import Connection, Log
from mndiag_workloads.runners.nccl.terms import Path, Transport

_WORST_FIRST: tuple[Transport, ...] = (
    "socket", "host-memory", "pcie", "rdma-via-host", "unknown", "rdma", "nvlink", "nvls",
)  # fmt: skip
NETWORK_PATHS = ("network", "rails")


class Evidence(NamedTuple):
    log: Log
    # Whether the counters rose by as much as the collectives must have sent. None if they cannot be read.
    nvlink_carried: bool | None = None
    rdma_carried: bool | None = None
    all_links_down: bool = False
    # On the rails path: the only port that the rank may use.
    port: str | None = None


def worst(transports: Iterable[Transport]) -> Transport:
    return min(transports, key=_WORST_FIRST.index, default="unknown")


def _is_proven(carried: bool | None, *, log_is_enough: bool) -> bool:
    """Counters that can be read must agree. Without them, the log must leave no doubt."""
    return log_is_enough if carried is None else carried


def _over_network(connection: Connection, evidence: Evidence) -> Transport:
    if connection.network == "Socket":
        return "socket"
    if evidence.port is not None and evidence.log.ports != (evidence.port,):
        return "unknown"
    # IB and IBext always use RDMA. Another plugin, such as Libfabric, may have TCP underneath.
    if not _is_proven(evidence.rdma_carried, log_is_enough=connection.network.startswith(("IB", "SHARP"))):
        return "unknown"
    return "rdma" if connection.has_gpudirect else "rdma-via-host"


def _transport(connection: Connection, evidence: Evidence) -> Transport:
    if connection.medium == "network":
        return _over_network(connection, evidence)
    if connection.medium in ("host-memory", "unknown"):
        return "host-memory" if connection.medium == "host-memory" else "unknown"
    if _is_proven(evidence.nvlink_carried, log_is_enough=connection.medium == "fabric"):
        return "nvlink"
    # A counter that stands still may only be broken, so it takes more to say that the data went over PCIe.
    return "pcie" if connection.medium == "peer" and evidence.all_links_down else "unknown"


def used_switches(log: Log) -> bool:
    """Whether the log of a communicator's first rank shows that every all-reduce was added up in the switches."""
    return bool(log.algorithms) and log.algorithms <= {"NVLS", "NVLS_TREE"}


def own_transport(path: Path, evidence: Evidence, in_switches: bool = False) -> Transport | None:
    """The worst of the rank's connections that bear on the path. None if it has no such connection."""
    connections = evidence.log.connections
    if path == "network":
        # As in a real job, the GPUs of one host reach each other directly.
        connections = frozenset(each for each in connections if each.medium in ("network", "unknown"))
    transports = {_transport(each, evidence) for each in connections}
    if path == "nvls" and in_switches:
        # NCCL logs no connection for the switches.
        transports.discard("nvlink")
        transports.add("nvls" if _is_proven(evidence.nvlink_carried, log_is_enough=True) else "unknown")
    return worst(transports) if transports else None


def fell_back_to_sockets(path: Path, log: Log) -> bool:
    """Whether a rank that failed was on sockets. A host without RDMA often cannot connect to those with it at all."""
    is_connected = any(each.network == "Socket" for each in log.connections)
    return is_connected or (path in NETWORK_PATHS and log.network == "Socket")
