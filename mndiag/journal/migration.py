"""Fill in the fields that journals of formats 1 and 2 lack, from the sentences that they hold instead.

This is the only code that may read mndiag's own sentences. They were released, so they cannot change any more.
"""

import re

from msgspec.structs import replace

from mndiag.findings import Finding, FindingData
from mndiag.journal.entries import Entry, Landed, Noted

LAST_FORMAT_TO_MIGRATE = 2
_COMMAND = re.compile(r": ((?:mndiag|pip|ssh-keygen) .*)", re.DOTALL)
_MPIRUN_STATUS = re.compile(r"mpirun exited with status (-?[0-9]{1,9})")


def _migrated_finding(found: Finding) -> Finding:
    if command := _COMMAND.search(found.remedy):
        found = replace(found, command=command[1])
    subject, colon, problem = found.message.partition(": ")
    if colon and found.where == (subject,) and "/" not in subject:
        found = replace(found, data=FindingData(host_problem=problem))
    return found


def migrated(entry: Entry) -> Entry:
    """An entry of format 1 or 2, with the fields of the latest format."""
    if isinstance(entry, Noted):
        return Noted(_migrated_finding(entry.finding))
    if isinstance(entry, Landed) and (status := _MPIRUN_STATUS.match(entry.trouble or "")):
        return replace(entry, mpirun_status=int(status[1]))
    return entry
