"""The SDK without `await`. Every call runs the async one on a background thread, where claims keep renewing."""

import asyncio
import inspect
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial, wraps
from typing import Any, ParamSpec

import uvloop

from squadbus.base.errors import Refused
from squadbus.sdk import agent, joining
from squadbus.sdk.claims import Claim
from squadbus.sdk.mail import Message
from squadbus.sdk.reserving import ReservationHandle
from squadbus.sdk.work import Offered

P = ParamSpec("P")

# By process id, since a forked child has none of its parent's threads. A parent's loop is never freed in the child:
# that would take its sockets out of the poller that the two share.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def _loop() -> asyncio.AbstractEventLoop:
    if (pid := os.getpid()) not in _loops:
        loop = uvloop.new_event_loop()
        if _loops.setdefault(pid, loop) is loop:
            threading.Thread(target=loop.run_forever, name="squadbus", daemon=True).start()
        else:
            loop.close()  # another thread was first
    return _loops[pid]


def _run(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    async def call() -> Any:
        result = function(*args, **kwargs)
        return await result if isinstance(result, Awaitable) else result

    future = asyncio.run_coroutine_threadsafe(call(), _loop())
    try:
        return _wrap(future.result())
    except KeyboardInterrupt:
        future.cancel()
        raise


def _run_in(pid: int, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if pid != os.getpid():
        raise Refused("forked", "This belongs to the process that forked this one. Call `connect` again here.")
    return _run(function, *args, **kwargs)


def _wrap(value: Any) -> Any:
    if isinstance(value, AsyncIterator):
        return _iterate(value, os.getpid())
    if isinstance(value, list):
        return [_wrap(element) for element in value]
    return Blocking(value) if isinstance(value, agent.Agent | Claim | ReservationHandle | Message | Offered) else value


def _iterate(iterator: AsyncIterator[Any], pid: int) -> Iterator[Any]:
    end = object()
    while (element := _run_in(pid, anext, iterator, end)) is not end:
        yield element


class Blocking:
    """Stands for an agent, message, offer, claim or reservation, and has the same attributes and methods."""

    def __init__(self, target: Any) -> None:
        object.__setattr__(self, "_target", target)
        object.__setattr__(self, "_pid", os.getpid())

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._target, name)
        return wraps(value)(partial(_run_in, self._pid, value)) if inspect.ismethod(value) else value

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._target, name, value)

    def __repr__(self) -> str:
        return repr(self._target)

    def __enter__(self) -> Any:
        if isinstance(self._target, Claim):
            raise TypeError("A thread cannot be cancelled. Call claim.checkpoint() before each step instead.")
        object.__setattr__(self, "_pid", os.getpid())  # until now it has belonged to no loop
        return _run(self._target.__aenter__)

    def __exit__(self, *exception: object) -> None:
        if self._pid == os.getpid():
            _run(self._target.__aexit__, *exception)


def _twin(function: Callable[P, Any]) -> Callable[P, Any]:
    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Any:
        # Not on the background thread unless it must be, since a person's key may ask for its passphrase.
        result = function(*args, **kwargs)
        return _run(lambda: result) if inspect.isawaitable(result) else _wrap(result)

    return call


connect = _twin(agent.connect)  # for use in a plain `with`
join = _twin(joining.join)
