"""All of mndiag that runs on a GPU host."""

__version__ = "0.1.0"
