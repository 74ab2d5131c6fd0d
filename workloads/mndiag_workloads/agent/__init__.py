"""The process that the head starts on each host. It lives as long as its session."""

import gc
import sys

from mndiag_workloads.lean import import_without

# An agent makes few cycles, so collecting after every 700 objects only slows its start.
gc.set_threshold(50_000)
import_without("msgspec", "typing_extensions")
# Only when run as the agent, which speaks no TLS. A program that imports this package may.
if sys.orig_argv[-2:] == ["-m", __name__]:
    import_without("asyncio", "ssl")
