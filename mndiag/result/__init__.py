"""Judging a run: a pure function of its journal."""
