"""Putting the workloads on hosts that have only a driver and Python."""
