"""The testcases, under NVBandwidth's names, and the copies that they expand to."""

from typing import Literal

from mndiag_workloads.wire import Record

Engine = Literal["ce", "sm"]

MIB = 1 << 20
TIMED_COPIES = 16
WARM_UP_COPIES = 4
BUFFERS_PER_GPU = 2


class Copy(Record, frozen=True, array_like=True):
    """One transfer. GPUs are written `host/index`; the executor is the source or the destination."""

    id: int
    testcase: str
    executor: str
    source: str
    destination: str
    engine: Engine

    @property
    def peer(self) -> str:
        return self.destination if self.executor == self.source else self.source

    @property
    def ends(self) -> tuple[str, str]:
        return self.executor, self.peer


class Testcase(Record, frozen=True):
    direction: Literal["read", "write"]
    engine: Engine

    @property
    def name(self) -> str:
        return f"multinode_device_to_device_memcpy_{self.direction}_{self.engine}"

    def copy(self, copy_id: int, executor: str, peer: str) -> Copy:
        source, destination = (executor, peer) if self.direction == "write" else (peer, executor)
        return Copy(copy_id, self.name, executor, source, destination, self.engine)


WRITE_CE = Testcase("write", "ce")
READ_CE = Testcase("read", "ce")
WRITE_SM = Testcase("write", "sm")
READ_SM = Testcase("read", "sm")
TESTCASES = {testcase.name: testcase for testcase in (WRITE_CE, READ_CE, WRITE_SM, READ_SM)}


def gb_per_s(size_bytes: int, seconds: float) -> float:
    """The rate of one sample, in units of 1e9 bytes a second."""
    return size_bytes * TIMED_COPIES / seconds / 1e9
