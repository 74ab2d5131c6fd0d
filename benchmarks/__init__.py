"""Benchmarks and drills: `python -m benchmarks [NAME...]`. Only `gpu` touches a real GPU."""
