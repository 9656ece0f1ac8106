"""A model that saw no answer calls again. The second call must not act a second time."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from squadbus.adapters.tools.definitions import ClaimWork, OfferWork, SendMail, Tool
from squadbus.adapters.tools.subagents import SUBAGENT
from squadbus.base.errors import Refused
from squadbus.identity.keys import random_token

WINDOW_SECONDS = 120


@dataclass
class _Attempt:
    subagent: str | None
    call: Tool
    at: float
    request_id: str
    task: "asyncio.Task[str]"


class Repeats:
    """A call is a repeat if its caller made the same within two minutes, and nothing since calls for another."""

    def __init__(self) -> None:
        self._attempts: list[_Attempt] = []

    def forget(self) -> None:
        self._attempts = [attempt for attempt in self._attempts if not attempt.task.done()]

    async def run(self, call: Tool, act: Callable[[str], Coroutine[Any, Any, str]]) -> str:
        """`act` gets the request id, which stays the same while the outcome is unknown."""
        now, subagent = time.monotonic(), SUBAGENT.get()
        self._attempts = [
            attempt
            for attempt in self._attempts
            if now - attempt.at < WINDOW_SECONDS and not (attempt.subagent == subagent and _undoes(call, attempt.call))
        ]
        earlier = next(
            (attempt for attempt in self._attempts if (attempt.subagent, attempt.call) == (subagent, call)), None
        )
        if earlier and not _has_failed(earlier.task):
            return f"(You made this same call a moment ago, so it was not done again.)\n{await _result(earlier)}"
        is_unknown = earlier and not earlier.task.cancelled() and not isinstance(earlier.task.exception(), Refused)
        request_id = earlier.request_id if earlier and is_unknown else random_token()
        attempt = _Attempt(subagent, call, now, request_id, asyncio.create_task(act(request_id)))
        self._attempts = [other for other in self._attempts if other is not earlier] + [attempt]
        return await _result(attempt)


def _undoes(call: Tool, earlier: Tool) -> bool:
    """Claiming, finishing and claiming again is a worker's ordinary round; so is reserving and releasing."""
    is_step = not isinstance(call, SendMail | OfferWork) and not isinstance(earlier, SendMail | OfferWork)
    return is_step and call != earlier


def _has_failed(task: "asyncio.Task[str]") -> bool:
    return task.done() and (task.cancelled() or task.exception() is not None)


async def _result(attempt: _Attempt) -> str:
    """An action runs to its end though its caller gives up. Not so a claim: nobody would work on it."""
    return await (attempt.task if isinstance(attempt.call, ClaimWork) else asyncio.shield(attempt.task))
