"""The MPI process that drives one GPU."""

import gc
import sys

# A rank makes few cycles, and collecting after every 700 objects is much of its start-up.
gc.set_threshold(200_000)

# msgspec loads this where it is installed, at a quarter of a rank's imports, and needs nothing of it from 3.11 on.
if "typing_extensions" not in sys.modules:
    sys.modules["typing_extensions"] = None  # type: ignore[assignment]
    import msgspec  # noqa: F401

    del sys.modules["typing_extensions"]
