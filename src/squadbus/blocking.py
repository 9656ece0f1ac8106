"""The SDK without `await`. Every call runs the async one on a background thread, where claims keep renewing."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import cache
from typing import Any

import uvloop

from squadbus.sdk import agent, joining
from squadbus.sdk.claims import Claim
from squadbus.sdk.mail import Message
from squadbus.sdk.reserving import ReservationHandle
from squadbus.sdk.work import Offered


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="squadbus", daemon=True).start()
    return loop


def _run(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    async def call() -> Any:
        result = function(*args, **kwargs)
        return await result if isinstance(result, Awaitable) else result

    future = asyncio.run_coroutine_threadsafe(call(), _loop())
    try:
        return _wrap(future.result())
    except KeyboardInterrupt:
        future.cancel()
        raise


def _wrap(value: Any) -> Any:
    if isinstance(value, AsyncIterator):
        return _iterate(value)
    if isinstance(value, list):
        return [_wrap(element) for element in value]
    return Blocking(value) if isinstance(value, agent.Agent | Claim | ReservationHandle | Message | Offered) else value


def _iterate(iterator: AsyncIterator[Any]) -> Iterator[Any]:
    end = object()
    while (element := _run(anext, iterator, end)) is not end:
        yield element


class Blocking:
    """Stands for an agent, message, offer, claim or reservation, and has the same attributes and methods."""

    def __init__(self, target: Any) -> None:
        object.__setattr__(self, "_target", target)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._target, name)
        return (lambda *args, **kwargs: _run(value, *args, **kwargs)) if inspect.ismethod(value) else value

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._target, name, value)

    def __repr__(self) -> str:
        return repr(self._target)

    def __enter__(self) -> Any:
        if isinstance(self._target, Claim):
            raise TypeError("A thread cannot be cancelled. Call claim.checkpoint() before each step instead.")
        return _run(self._target.__aenter__)

    def __exit__(self, *exception: object) -> None:
        _run(self._target.__aexit__, *exception)


def connect(name: str | None = None, **options: Any) -> Any:
    """As `squadbus.connect`, for use in a plain `with`."""
    return Blocking(agent.connect(name, **options))


def join(code: str, **options: Any) -> Any:
    return _run(joining.join, code, **options)
