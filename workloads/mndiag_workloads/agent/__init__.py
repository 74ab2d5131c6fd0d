"""The process that the head starts on each host. It lives as long as its session."""

import gc

# An agent makes few cycles, so collecting after every 700 objects only slows its start.
gc.set_threshold(50_000)
