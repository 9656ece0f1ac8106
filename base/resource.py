"""Something that is opened in steps, and closed in the reverse order."""

from abc import ABC, abstractmethod
from contextlib import AsyncExitStack
from typing import Self


class Resource(ABC):
    def __init__(self) -> None:
        self._cleanup = AsyncExitStack()

    async def __aenter__(self) -> Self:
        try:
            await self._open()
        except BaseException:
            await self._cleanup.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cleanup.aclose()

    @abstractmethod
    async def _open(self) -> None:
        """Each step adds its undoing to `_cleanup`, which also runs if a later step fails."""
