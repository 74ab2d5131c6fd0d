"""The process that the head starts on each host. It lives as long as its session."""

import gc

# Collecting after every 700 objects is a tenth of an agent's start-up.
gc.set_threshold(50_000)
