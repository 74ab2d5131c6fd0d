"""Carrying a request out: the only stage that has both hosts and a journal in its hands."""
