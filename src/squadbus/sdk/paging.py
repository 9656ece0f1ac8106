"""Asking for a long answer one page at a time."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

Question = TypeVar("Question")
Page = TypeVar("Page")


async def pages(
    ask: Callable[[Question], Awaitable[Page]], question: Question | None, following: Callable[[Page], Question | None]
) -> AsyncIterator[Page]:
    """`following` gives the question for the page after this one, or None at the end."""
    while question is not None:
        yield (page := await ask(question))
        question = following(page)
