"""GPU memory that other processes and hosts can map, through CUDA's virtual memory calls."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cuda.bindings import driver as cu

from mndiag_workloads.gpu.descriptors import DescriptorServer, fetch_descriptor
from mndiag_workloads.gpu.driver import call
from mndiag_workloads.gpu.seam import GpuError
from mndiag_workloads.messages import Handles

_HANDLE_TYPES = {
    "fabric": cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_FABRIC,
    "fd": cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
}
_SIZE_FIELD_BYTES = 8


class Buffer:
    """An allocation, ours or a peer's, mapped for this rank's own GPU."""

    def __init__(self, handle: Any, size_bytes: int, device: int) -> None:
        self.handle = handle
        self.size_bytes = size_bytes
        self.ticket: bytes | None = None
        with ExitStack() as undo:
            undo.callback(call, "release", cu.cuMemRelease, handle)
            self.address = int(call("map", cu.cuMemAddressReserve, size_bytes, 0, 0, 0))
            undo.callback(call, "release", cu.cuMemAddressFree, self.address, size_bytes)
            call("map", cu.cuMemMap, self.address, size_bytes, 0, handle, 0)
            undo.callback(call, "release", cu.cuMemUnmap, self.address, size_bytes)
            access = cu.CUmemAccessDesc()
            access.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            access.location.id = device
            access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
            call("map", cu.cuMemSetAccess, self.address, size_bytes, [access], 1)
            self.teardown = undo.pop_all()


class Memory:
    """Allocates, exports and imports with one kind of handle."""

    def __init__(self, device: int, handles: Handles, folder: Path) -> None:
        self._device = device
        self._handles = handles
        self._handle_type = _HANDLE_TYPES[handles]
        self._folder = folder

    def allocate(self, size_bytes: int) -> Buffer:
        properties = cu.CUmemAllocationProp()
        properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self._device
        properties.requestedHandleTypes = self._handle_type
        recommended = cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_RECOMMENDED
        granule = call("allocate", cu.cuMemGetAllocationGranularity, properties, recommended)
        rounded = -(-size_bytes // granule) * granule
        return Buffer(call("allocate", cu.cuMemCreate, rounded, properties, 0), rounded, self._device)

    def export(self, buffer: Buffer) -> bytes:
        if buffer.ticket is None:
            shareable = call("export", cu.cuMemExportToShareableHandle, buffer.handle, self._handle_type, 0)
            if self._handles == "fabric":
                name = bytes(shareable.data)
            else:
                server = DescriptorServer(int(shareable), self._folder)
                buffer.teardown.callback(server.close)
                name = bytes(server.path)
            buffer.ticket = buffer.size_bytes.to_bytes(_SIZE_FIELD_BYTES) + name
        return buffer.ticket

    def attach(self, ticket: bytes) -> Buffer:
        size_bytes, name = int.from_bytes(ticket[:_SIZE_FIELD_BYTES]), ticket[_SIZE_FIELD_BYTES:]
        if self._handles == "fabric":
            handle = call("import", cu.cuMemImportFromShareableHandle, name, self._handle_type)
            return Buffer(handle, size_bytes, self._device)
        try:
            descriptor = fetch_descriptor(name)
        except OSError as error:
            raise GpuError("import", "DESCRIPTOR_NOT_RECEIVED", str(error)) from error
        try:
            handle = call("import", cu.cuMemImportFromShareableHandle, descriptor, self._handle_type)
        finally:
            os.close(descriptor)
        return Buffer(handle, size_bytes, self._device)
