"""The MPI process that drives one GPU."""

import gc

from mndiag_workloads.lean import import_without

# A rank makes few cycles, and collecting after every 700 objects is much of its start-up.
gc.set_threshold(200_000)
# msgspec needs nothing of it from 3.11 on.
import_without("msgspec", "typing_extensions")
