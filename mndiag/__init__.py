"""The head of mndiag.

    arguments -> Request -> Inventory -> Plan -> Events -> Result -> reports

Events go into the run's journal as they arrive, and the Result is a function of that journal.
"""

from mndiag_workloads import __version__

__all__ = ["__version__"]
