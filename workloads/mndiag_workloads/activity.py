"""What a rank is doing right now, so that its agent can tell where it hung or died.

It changes too often for a message each time. So it is one byte of a file, which the rank maps into memory.
"""

import mmap

# AWAY is everything that is not a call to the GPU: MPI, and mndiag's own code.
AWAY, ON_GPU, QUEUEING = range(3)


def _path(folder: str, rank: int) -> str:
    return f"{folder}/activity-{rank}"


def publish(folder: str, rank: int) -> mmap.mmap:
    """Create the rank's byte. The rank assigns to item 0."""
    with open(_path(folder, rank), "w+b", buffering=0) as file:
        file.write(bytes([AWAY]))
        return mmap.mmap(file.fileno(), 1)


def read(folder: str, rank: int) -> int:
    """The last value that the rank wrote. A rank whose file is gone was not seen on its GPU."""
    try:
        with open(_path(folder, rank), "rb") as file:
            return file.read(1)[0]
    except (OSError, IndexError):
        return AWAY
