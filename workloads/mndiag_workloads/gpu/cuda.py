"""The CUDA back end."""

import ctypes
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cuda.bindings import driver as cu

from mndiag_workloads.gpu.compiler import cached_cubin
from mndiag_workloads.gpu.driver import attribute, call, devices_by_uuid
from mndiag_workloads.gpu.memory import Buffer, Memory
from mndiag_workloads.gpu.seam import GpuError, Role, Timing, mismatch
from mndiag_workloads.messages import Handles, Step
from mndiag_workloads.testcases import TIMED_COPIES, WARM_UP_COPIES, Copy, Engine

_THREADS = 512
_PATTERN_BLOCKS_PER_SM = 4
_WORD_BYTES = 8
_ELEMENT_BYTES = 16
_GATE_LIMIT_CYCLES = 20_000_000_000
_WARM_UP_SHIFT_BYTES = 4096
_SPOILED = 0xDEADBEEF
_HANDLE_ATTRIBUTES = {"fabric": "HANDLE_TYPE_FABRIC_SUPPORTED", "fd": "HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED"}


class _Pinned(ctypes.Structure):
    """Host memory that the GPU reads and writes."""

    _fields_ = (("gate_open", ctypes.c_uint64), ("tally", ctypes.c_uint64 * 2))


class CudaGpu:
    def __init__(self, uuid: str, size_bytes: int, handles: Handles, folder: Path) -> None:
        devices = devices_by_uuid()
        if uuid not in devices:
            raise GpuError("open", "GPU_NOT_VISIBLE", f"CUDA shows {len(devices)} GPUs, and {uuid} is not one")
        device = devices[uuid]
        for feature in ("VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED", _HANDLE_ATTRIBUTES[handles]):
            if not attribute(device, feature):
                raise GpuError("open", "CUDA_ERROR_NOT_SUPPORTED", f"the GPU lacks {feature}")
        self._size_bytes = size_bytes
        self._sm_count = attribute(device, "MULTIPROCESSOR_COUNT")
        self._memory = Memory(int(device), handles, folder)
        self._own: dict[Role, Buffer] = {}
        self._attached: dict[str, dict[bytes, Buffer]] = {}
        with ExitStack() as self._teardown:
            self._open(device, folder)
            self._teardown = self._teardown.pop_all()

    def _open(self, device: Any, folder: Path) -> None:
        context = call("open", cu.cuDevicePrimaryCtxRetain, device)
        self._teardown.callback(call, "release", cu.cuDevicePrimaryCtxRelease, device)
        call("open", cu.cuCtxSetCurrent, context)
        major, minor = (attribute(device, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        module = self._create(cu.cuModuleUnload, cu.cuModuleLoadData, cached_cubin(major * 10 + minor, folder))
        # Getting a function loads it. Loading one lazily, behind a closed gate, can deadlock.
        self._kernels = {
            name: call("open", cu.cuModuleGetFunction, module, name.encode())
            for name in ("fill_pattern", "check_pattern", "copy_elements", "wait_at_gate")
        }
        non_blocking = cu.CUstream_flags.CU_STREAM_NON_BLOCKING
        self._stream = self._create(cu.cuStreamDestroy, cu.cuStreamCreate, non_blocking)
        self._start = self._create(cu.cuEventDestroy, cu.cuEventCreate, 0)
        self._end = self._create(cu.cuEventDestroy, cu.cuEventCreate, 0)
        self._tally = int(self._create(cu.cuMemFree, cu.cuMemAlloc, _Pinned.tally.size))
        pinned = self._create(cu.cuMemFreeHost, cu.cuMemHostAlloc, ctypes.sizeof(_Pinned), cu.CU_MEMHOSTALLOC_DEVICEMAP)
        self._pinned = _Pinned.from_address(pinned)
        self._gate = int(call("open", cu.cuMemHostGetDevicePointer, pinned, 0)) + _Pinned.gate_open.offset

    def _create(self, destroy: Any, create: Any, *arguments: object) -> Any:
        created = call("open", create, *arguments)
        self._teardown.callback(call, "release", destroy, created)
        return created

    def _buffer(self, role: Role) -> Buffer:
        if role not in self._own:
            self._own[role] = self._memory.allocate(self._size_bytes)
            self._teardown.push(self._own[role].teardown)
        return self._own[role]

    def _launch(self, step: Step, kernel: str, blocks: int, threads: int, *arguments: int) -> None:
        """Every kernel parameter is 64 bits wide."""
        parameters = (arguments, (ctypes.c_ulonglong,) * len(arguments))
        shape = (blocks, 1, 1, threads, 1, 1)
        call(step, cu.cuLaunchKernel, self._kernels[kernel], *shape, 0, self._stream, parameters, 0)

    def _launch_pattern(self, step: Step, kernel: str, role: Role, *arguments: int) -> None:
        blocks = self._sm_count * _PATTERN_BLOCKS_PER_SM
        words = self._size_bytes // _WORD_BYTES
        self._launch(step, kernel, blocks, _THREADS, self._buffer(role).address, words, *arguments)

    def check(self) -> None:
        call("idle", cu.cuStreamSynchronize, self._stream)

    def fill(self, seed: int) -> None:
        self._launch_pattern("fill", "fill_pattern", "source", seed)
        call("fill", cu.cuStreamSynchronize, self._stream)

    def share(self, role: Role) -> bytes:
        return self._memory.export(self._buffer(role))

    def _queue_copies(self, engine: Engine, destination: int, source: int, size_bytes: int, count: int) -> None:
        if engine == "sm":
            elements = size_bytes // _ELEMENT_BYTES
            self._launch("copy", "copy_elements", self._sm_count, _THREADS, destination, source, elements, count)
        else:
            for _ in range(count):
                call("copy", cu.cuMemcpyAsync, destination, source, size_bytes, self._stream)

    def copy(self, copy: Copy, ticket: bytes) -> Timing:
        attached = self._attached.setdefault(copy.peer, {})
        if ticket not in attached:
            attached[ticket] = self._memory.attach(ticket)
        if copy.executor == copy.source:
            source, destination = self._buffer("source").address, attached[ticket].address
        else:
            source, destination = attached[ticket].address, self._buffer("destination").address
        size, shift = self._size_bytes, _WARM_UP_SHIFT_BYTES
        # The driver may load a kernel of its own for a first memset, which it cannot behind the gate.
        call("copy", cu.cuMemsetD32Async, destination, _SPOILED, shift // 4, self._stream)
        self._pinned.gate_open = 0
        try:
            self._launch("copy", "wait_at_gate", 1, 1, self._gate, _GATE_LIMIT_CYCLES)
            # The warm-up is shifted, so it never delivers the right bytes: a link that drops
            # everything from here on, the spoiling included, still fails.
            self._queue_copies(copy.engine, destination, source + shift, size - shift, WARM_UP_COPIES)
            call("copy", cu.cuMemsetD32Async, destination, _SPOILED, size // 4, self._stream)
            call("copy", cu.cuEventRecord, self._start, self._stream)
            self._queue_copies(copy.engine, destination, source, size, TIMED_COPIES)
            call("copy", cu.cuEventRecord, self._end, self._stream)
        finally:
            self._pinned.gate_open = 1
            call("copy", cu.cuStreamSynchronize, self._stream)
        elapsed_ms = call("copy", cu.cuEventElapsedTime, self._start, self._end)
        if not elapsed_ms > 0:
            raise GpuError("copy", "NO_TIME_ELAPSED", f"the timed copies took {elapsed_ms} ms")
        return Timing(elapsed_ms / 1000)

    def verify(self, seed: int, receipt: bytes) -> None:
        tally = self._pinned.tally
        tally[:] = (0, 0)
        call("verify", cu.cuMemsetD32Async, self._tally, 0, ctypes.sizeof(tally) // 4, self._stream)
        self._launch_pattern("verify", "check_pattern", "destination", seed, self._tally)
        call("verify", cu.cuMemcpyDtoHAsync, ctypes.addressof(tally), self._tally, ctypes.sizeof(tally), self._stream)
        call("verify", cu.cuStreamSynchronize, self._stream)
        words = self._size_bytes // _WORD_BYTES
        if tally[0] != words:
            raise mismatch(words - tally[0], words, (words - tally[1]) * _WORD_BYTES)

    def forget(self, peer: str | None = None) -> None:
        with ExitStack() as teardown:
            for name in list(self._attached) if peer is None else [peer]:
                for buffer in self._attached.pop(name, {}).values():
                    teardown.push(buffer.teardown)

    def close(self) -> None:
        with self._teardown:
            self.forget()
