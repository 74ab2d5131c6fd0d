"""Background tasks that end together. This takes the place of asyncio.TaskGroup, which Python 3.10 lacks."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class Tasks:
    """A set of tasks in which the first exception ends all of them."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()
        self._errors: asyncio.Queue[BaseException] = asyncio.Queue()

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            self._errors.put_nowait(error)

    async def run_until_error(self) -> None:
        """Wait until a task raises, cancel the others, and raise that exception."""
        try:
            raise await self._errors.get()
        finally:
            while self._running:
                for task in self._running:
                    task.cancel()
                # Before Python 3.12, wait_for can swallow a cancellation, so it is repeated.
                await asyncio.wait(self._running, timeout=0.1)
