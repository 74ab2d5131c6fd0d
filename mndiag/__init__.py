"""The head of mndiag.

    arguments -> Request -> Inventory -> Plan -> Events -> Result -> reports

Events go into the run's journal as they arrive, and the Result is a function of that journal.
"""

from mndiag.released import serve_moved_modules
from mndiag_workloads import __version__

__all__ = ["__version__"]

serve_moved_modules()
