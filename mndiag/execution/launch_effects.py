"""What the launch's state machine asks its caller to do. A journal entry is an effect too: record it."""

from typing import NamedTuple

from mndiag.journal.entries import Entry
from mndiag_workloads.messages import Order


class Send(NamedTuple):
    host: str
    order: Order


class Log(NamedTuple):
    stream: str
    text: str


class Expel(NamedTuple):
    host: str
    reason: str


Effect = Entry | Send | Log | Expel
