"""Small pieces for background work."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from squadbus.base.errors import Refused, SquadbusError

log = logging.getLogger(__name__)


async def stop(*tasks: "asyncio.Task[Any] | None") -> None:
    running = [task for task in tasks if task is not None]
    for task in running:
        task.cancel()
    await asyncio.gather(*running, return_exceptions=True)


async def wait_for(event: asyncio.Event, seconds: float | None) -> bool:
    """Whether the event was set in time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


@contextmanager
def keeping_cancellation() -> Iterator[None]:
    """A library, or a `gather` that fails, can swallow a cancellation. A loop around it would then never end."""
    task = asyncio.current_task()
    assert task is not None
    before = task.cancelling()
    try:
        yield
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError


def _log_stop(reason: Refused) -> None:
    log.warning("Background work has stopped: %s", reason)


class Background:
    """Tasks that end with their owner. Unlike a TaskGroup's, their failure does not cancel the caller's own work."""

    def __init__(self, on_failure: Callable[[Refused], None] = _log_stop) -> None:
        self._on_failure = on_failure
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    async def settle(self, seconds: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    async def close(self) -> None:
        await stop(*self._tasks)

    def _finished(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if task.cancelled() or (error := task.exception()) is None:
            return
        if not isinstance(error, SquadbusError):
            log.error("Background work failed", exc_info=error)
            error = Refused("internal_error", f"squadbus has failed on {error!r}. Start this program again.")
        self._on_failure(Refused(error.code, error.message))


class Coalescer:
    """Runs `write` soon after a change, and then about once per `interval` however many changes follow."""

    def __init__(self, write: Callable[[], Awaitable[None]], delay: float, interval: float) -> None:
        self._write, self._delay, self._interval = write, delay, interval
        self._changed = False
        self._writing = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    def poke(self) -> None:
        self._changed = True
        if self._task is None:
            self._task = asyncio.create_task(self._run())

    async def flush(self) -> None:
        async with self._writing:
            if self._changed:
                self._changed = False
                try:
                    await self._write()
                except BaseException:
                    self._changed = True
                    raise

    async def cancel(self) -> None:
        await stop(self._task)

    async def _run(self) -> None:
        await asyncio.sleep(self._delay)
        while self._changed:
            with suppress(SquadbusError):
                await self.flush()
            await asyncio.sleep(self._interval * random.uniform(0.4, 1))  # or many agents would write in step
        self._task = None
