"""Work that something else may cut short."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from squadbus.base.tasks import stop

T = TypeVar("T")


class Interrupted(Exception):
    pass


async def unless(work: Coroutine[Any, Any, T], interruption: Coroutine[Any, Any, object]) -> T:
    """If the interruption comes first, the work is cancelled, and has ended by the time this raises."""
    working, watching = asyncio.create_task(work), asyncio.create_task(interruption)
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
    finally:
        await stop(working, watching)
    if working.cancelled():
        raise (not watching.cancelled() and watching.exception()) or Interrupted()
    return working.result()
