"""Reading from a stream's leader, on a cluster.

Any replica answers a direct get, even one that lags or is cut off. It would hide a pause, or give an old cursor.
"""

from typing import Any

import msgspec

from squadbus.base.errors import Unreachable
from squadbus.bus.nats.connection import Connection, Received
from squadbus.bus.wire import subjects

_NO_MESSAGE = 10037


class _Message(msgspec.Struct):
    subject: str
    seq: int
    time: str
    data: bytes = b""
    hdrs: bytes = b"NATS/1.0\r\n\r\n"


class _Error(msgspec.Struct):
    err_code: int = 0


class _Answer(msgspec.Struct):
    message: _Message | None = None
    error: _Error | None = None


_decode = msgspec.json.Decoder(_Answer).decode


async def ask_leader(connection: Connection, stream: str, query: dict[str, Any]) -> Received:
    """The answer, in the form that a direct get gives."""
    try:
        received = await connection.request(subjects.fetch_from_leader(stream), msgspec.json.encode(query))
        answer = _decode(received.data)
        if (message := answer.message) is None and (answer.error is None or answer.error.err_code != _NO_MESSAGE):
            raise connection.unreachable()
    except Unreachable:
        connection.note_leader(answered=False)
        raise
    connection.note_leader(answered=True)
    if message is None:
        return received._replace(data=b"", headers=b"NATS/1.0 404\r\n\r\n")
    ours = f"Nats-Subject: {message.subject}\r\nNats-Sequence: {message.seq}\r\nNats-Time-Stamp: {message.time}\r\n\r\n"
    return received._replace(data=message.data, headers=message.hdrs.removesuffix(b"\r\n") + ours.encode())
