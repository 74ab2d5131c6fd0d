"""All of a run's sessions, as one stream of events."""

import queue
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial

from mndiag.hosts.channel import Channel
from mndiag.hosts.session import Closed, Session
from mndiag_workloads.messages import SILENCE_LIMIT_S, Order, Report

_MOST_DIALLING = 32
_GREETING_LIMIT_S = 60
_PATROL_S = 0.25

Event = tuple[str, Report | Closed]


class Fleet:
    def __init__(self, hosts: Iterable[str], connect: Callable[[str, ExitStack], Channel]) -> None:
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._sessions = {host: Session(partial(connect, host), partial(self._put, host)) for host in hosts}
        self._patrol_at = 0.0
        dialling = threading.Semaphore(_MOST_DIALLING)
        for session in self._sessions.values():
            session.start(dialling)

    def _put(self, host: str, report: Report | Closed) -> None:
        self._events.put((host, report))

    @property
    def hosts(self) -> list[str]:
        """Those whose sessions are still open."""
        return list(self._sessions)

    def has_agent(self, host: str) -> bool:
        return host in self._sessions and self._sessions[host].heard_at is not None

    def send(self, host: str, order: Order) -> None:
        if host in self._sessions:
            self._sessions[host].send(order)

    def hang_up(self) -> None:
        for session in self._sessions.values():
            session.hang_up()

    def drop(self, host: str) -> None:
        if session := self._sessions.pop(host, None):
            session.close()

    def _patrol(self, now: float) -> None:
        self._patrol_at = now + _PATROL_S
        for host, session in self._sessions.items():
            if session.heard_at is not None:
                if now - session.heard_at > SILENCE_LIMIT_S:
                    self._put(host, Closed("host-lost", f"nothing was heard from it for {SILENCE_LIMIT_S:.0f} s"))
            elif session.dialled_at is not None and now - session.dialled_at > _GREETING_LIMIT_S:
                self._put(host, Closed("ssh-failed", f"the login did not finish within {_GREETING_LIMIT_S} s"))

    def receive(self, timeout_s: float) -> Event | None:
        """The next event, if one comes soon. A host's Closed is its last."""
        if (now := time.monotonic()) >= self._patrol_at:
            self._patrol(now)
        try:
            host, report = self._events.get(timeout=min(max(timeout_s, 0), _PATROL_S))
        except queue.Empty:
            return None
        if host not in self._sessions:
            return None
        self._sessions[host].report_taken()
        if isinstance(report, Closed):
            self.drop(host)
        return host, report
