"""The hosts' half of the `nccl` diagnostic."""
