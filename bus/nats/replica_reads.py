"""Checking what one replica gives against a cluster's others.

A replica passes over a message that fails its checksum, as if it had been deleted. No query can choose its replica
or learn which one answered, so each is asked often enough to reach a sound one.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Protocol, TypeVar

from squadbus.base.errors import Unreachable

ASKINGS = 10  # all reach the same one of three replicas once in 59,000 times


class Message(Protocol):
    @property
    def sequence(self) -> int: ...

    @property
    def pending(self) -> int: ...


T = TypeVar("T")
M = TypeVar("M", bound=Message)
Read = Callable[[int, int], Awaitable[list[M]]]  # at most so many messages after a position, from any replica


async def is_whole(read: Read[M], position: int, batch: Sequence[M]) -> bool:
    """Whether no replica counts more messages from `position` to the batch's end. With no batch, to the stream's."""
    if batch and batch[-1].sequence - position == len(batch):
        return True
    beyond = max(await _counts(read, position), default=0) - len(batch)
    return beyond <= 0 or (bool(batch) and beyond <= min(await _counts(read, batch[-1].sequence), default=0))


async def read_from_all(read: Read[M], position: int, most: int) -> tuple[list[M], int | None]:
    """Every message that some replica gives, and the first sequence that not all do."""
    batches = [batch for batch in await ask_often(partial(read, position, most)) if batch]
    end = min((batch[-1].sequence for batch in batches), default=0)
    held = [{one.sequence: one for one in batch if one.sequence <= end} for batch in batches]
    merged = {sequence: one for messages in held for sequence, one in messages.items()}
    disputed = (sequence for sequence in merged if not all(sequence in messages for messages in held))
    return [merged[sequence] for sequence in sorted(merged)], min(disputed, default=None)


async def _counts(read: Read[M], position: int) -> list[int]:
    return [1 + batch[0].pending if batch else 0 for batch in await ask_often(partial(read, position, 1))]


async def ask_often(query: Callable[[], Awaitable[T]], times: int = ASKINGS) -> list[T]:
    async def answer() -> T | None:
        try:
            return await query()
        except Unreachable:  # a node that has just gone still gets its share of the queries
            return None

    return [one for one in await asyncio.gather(*(answer() for _ in range(times))) if one is not None]
