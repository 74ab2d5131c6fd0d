"""The simulated rack: it replaces the GPU and the probe, and nothing else."""
