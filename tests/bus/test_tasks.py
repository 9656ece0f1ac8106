import asyncio
from contextlib import suppress

from squadbus.base.tasks import keeping_cancellation


async def test_a_loop_ends_although_a_library_swallows_its_cancellation():
    async def poll():
        for _ in range(3):
            with keeping_cancellation(), suppress(asyncio.CancelledError):
                await asyncio.sleep(0)

    task = asyncio.create_task(poll())
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
