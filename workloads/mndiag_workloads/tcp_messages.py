"""What the head and the agents say to each other while they check the network."""

from mndiag_workloads.wire import Message, Record


class Listen(Message, frozen=True):
    """Open ports in the ranges that these Open MPI settings give. Answered with Listening."""

    token: str
    settings: dict[str, str]


class Listening(Message, frozen=True):
    rank_port: int = 0
    mpirun_port: int = 0
    error: str | None = None


class Target(Record, frozen=True, array_like=True):
    """One connection to make, from the address `source`. The other end must answer with `token`."""

    source: str
    address: str
    port: int
    token: str


class Dial(Message, frozen=True):
    """Answered with Dialled."""

    targets: tuple[Target, ...]
    limit_s: float


class Dialled(Message, frozen=True):
    # For each target: why the connection failed, or None if it worked.
    errors: tuple[str | None, ...]


class StopListening(Message, frozen=True):
    pass
