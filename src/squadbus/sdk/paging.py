"""Asking for a long answer one page at a time, and for many short ones together."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from typing import TypeVar

from squadbus.base.tasks import stop

Question = TypeVar("Question")
Page = TypeVar("Page")

_AT_ONCE = 100


async def ask_each(ask: Callable[[Question], Awaitable[Page]], questions: Iterable[Question]) -> list[Page]:
    """The answers, in order. Many share a round trip, but not so many that a slow link times them out."""
    answers: list[Page] = []
    waiting = list(questions)
    for start in range(0, len(waiting), _AT_ONCE):
        answers += await asyncio.gather(*map(ask, waiting[start : start + _AT_ONCE]))
    return answers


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
