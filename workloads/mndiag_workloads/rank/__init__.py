"""The MPI process that drives one GPU."""

import gc

# A rank makes few cycles, and collecting after every 700 objects is much of its start-up.
gc.set_threshold(200_000)
