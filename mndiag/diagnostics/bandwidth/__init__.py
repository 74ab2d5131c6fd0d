"""Copies between GPUs."""
