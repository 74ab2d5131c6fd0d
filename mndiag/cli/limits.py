"""The process limits that the command raises for itself. A program that calls mndiag keeps its own."""

import resource

_FILES_WANTED = 8192


def allow_many_files() -> None:
    """Raise the soft limit on open files. A host takes up to three, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _FILES_WANTED:
        resource.setrlimit(resource.RLIMIT_NOFILE, (_FILES_WANTED if hard < 0 else min(hard, _FILES_WANTED), hard))
