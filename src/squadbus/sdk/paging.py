"""Asking for a long answer one page at a time."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import TypeVar

from squadbus.base.tasks import stop

Question = TypeVar("Question")
Page = TypeVar("Page")


async def pages(
    ask: Callable[[Question], Awaitable[Page]], question: Question | None, following: Callable[[Page], Question | None]
) -> AsyncIterator[Page]:
    """`following` gives the question for the page after this one, or None at the end."""
    while question is not None:
        yield (page := await ask(question))
        question = following(page)


async def prefetched(pages: AsyncIterator[Page]) -> AsyncGenerator[Page, None]:
    """Asks for each page while the caller works on the one before."""
    coming = asyncio.ensure_future(anext(pages, None))
    try:
        while (page := await coming) is not None:
            coming = asyncio.ensure_future(anext(pages, None))
            await asyncio.sleep(0.001)  # lets the question go out
            yield page
    finally:
        await stop(coming)
