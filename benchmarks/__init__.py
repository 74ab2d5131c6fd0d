"""Benchmarks and drills: `python -m benchmarks [NAME...]`. Every GPU in them is simulated."""
