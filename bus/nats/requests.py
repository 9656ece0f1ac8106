"""Unsigned JSON requests: in the lobby, where a device has no keys yet, and between the hub's own services."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec

from squadbus.bus.nats.connection import REQUEST_SECONDS, Connection, Received

T = TypeVar("T")

_MOST_WAITING = 100


async def ask(
    connection: Connection, subject: str, question: object, answer_type: type[T], timeout: float = REQUEST_SECONDS
) -> T:
    """One try."""
    answer = await connection.request(subject, msgspec.json.encode(question), timeout=timeout)
    return msgspec.json.decode(answer.data, type=answer_type)


async def respond(
    connection: Connection, received: Received, question_type: type[T], answer: Callable[[T], Awaitable[object]]
) -> None:
    try:
        result = await answer(msgspec.json.decode(received.data, type=question_type))
    except (ValueError, RecursionError) as error:
        result = {"code": "malformed", "message": str(error)}
    if received.reply:
        connection.publish(received.reply.decode(), msgspec.json.encode(result))


async def serve(
    connection: Connection, subject: str, question_type: type[T], answer: Callable[[T], Awaitable[object]]
) -> None:
    """Answers one at a time, until it is cancelled. Past a limit, questions are dropped and their askers time out."""
    asked: asyncio.Queue[Received] = asyncio.Queue(_MOST_WAITING)
    subscription = connection.subscribe(subject, lambda received: None if asked.full() else asked.put_nowait(received))
    try:
        while True:
            await respond(connection, await asked.get(), question_type, answer)
    finally:
        connection.unsubscribe(subscription)
