"""Reaching hosts, and talking to their agents."""
