"""Recognising that the head has run out of file descriptors, so that no host is blamed for it."""

import errno
import os
import resource

from mndiag.findings import Finding, counted, finding
from mndiag.hosts.channel import Closed

# For the journal, the logs and starting a command.
_OWN_FILES = 24


def _is_the_limit(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno == errno.EMFILE:
        return True
    # The dynamic loader gives no error number.
    if isinstance(error, ImportError) and os.strerror(errno.EMFILE) in str(error):
        return True
    return error.__cause__ is not None and _is_the_limit(error.__cause__)


def out_of_descriptors(error: BaseException) -> Closed | None:
    """Explain an error that the head's limit on open files caused. None for any other error."""
    if not _is_the_limit(error):
        return None
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return Closed("too-few-files", f"the head reached its limit of {limit:,} open files")


def check_descriptors(host_count: int) -> list[Finding]:
    """Refuse a limit under which no transport could work. A host takes one descriptor at least, and three at most."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY or limit >= _OWN_FILES + host_count:
        return []
    need = f"a run on {counted(host_count, 'host')} needs up to {_OWN_FILES + 3 * host_count:,}"
    return [finding("too-few-files", f"The head may have only {limit:,} files open, and {need}.")]
