"""A2A's parts, to and from what the bus carries: text, data and attachments."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from a2a.helpers import new_data_part
from a2a.types import Message, Part
from google.protobuf.json_format import MessageToDict
from google.protobuf.struct_pb2 import Struct, Value

from squadbus.base.errors import Refused
from squadbus.bus.wire.frames import Attachment, encode
from squadbus.bus.wire.limits import MAX_INTEGER
from squadbus.sdk.agent import Agent
from squadbus.sdk.attachments import MAX_ATTACHMENTS

_DEEPEST = 28  # protobuf nests 100 messages, and a level of JSON takes up to three


@dataclass
class Content:
    text: str = ""
    data: list[Any] = field(default_factory=list)
    attachments: tuple[Attachment, ...] = ()
    metadata: dict[str, Any] = field(default_factory=dict)


async def read_message(agent: Agent, message: Message) -> Content:
    metadata = _from_protobuf(message.metadata) if message.metadata.fields else {}
    return replace(await read_parts(agent, message.parts), metadata=metadata)


async def read_parts(agent: Agent, parts: Iterable[Part]) -> Content:
    """Files sent inline become attachments. A file's URL is passed on as text, and never fetched."""
    lines, data, files = [], [], []
    for part in parts:
        match part.WhichOneof("content"):
            case "text":
                lines.append(part.text)
            case "url":
                lines.append(f"{part.filename or 'File'}: {part.url}")
            case "data":
                data.append(_from_protobuf(part.data))
            case "raw":
                files.append(part)
            case _:
                raise Refused("invalid", "Each part needs one of text, data, raw or url.")
    if len(files) > MAX_ATTACHMENTS:
        raise Refused("too_large", f"At most {MAX_ATTACHMENTS} files go with one message. Send an archive of them.")
    attachments = [
        await agent.attach(part.raw, name=part.filename or "file", media_type=part.media_type or None) for part in files
    ]
    return Content("\n".join(lines), data, tuple(attachments))


def plain_parts(text: str, *data: Any) -> list[Part]:
    values = [new_data_part(_for_protobuf(value), "application/json") for value in data if value is not None]
    return [Part(text=text), *values] if text or not values else values


async def file_part(agent: Agent, attachment: Attachment) -> Part:
    raw = b"".join([chunk async for chunk in agent.read_attachment(attachment)])
    return Part(raw=raw, filename=attachment.name, media_type=attachment.media_type)


def _from_protobuf(value: Value | Struct) -> Any:
    try:
        return _whole_numbers(MessageToDict(value))
    except ValueError as error:
        raise Refused("invalid", f"This data is not JSON: {error}") from None


def _whole_numbers(value: Any) -> Any:
    """Protobuf has only doubles, so 3 arrives as 3.0; and its maps have no order."""
    if isinstance(value, dict):
        return {key: _whole_numbers(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= MAX_INTEGER else value


def _for_protobuf(value: Any, depth: int = 0) -> Any:
    """What protobuf would round or refuse goes as JSON text: huge integers, and the deepest levels."""
    if isinstance(value, dict | list) and depth == _DEEPEST:
        return encode(value).decode()
    if isinstance(value, dict):
        return {key: _for_protobuf(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_for_protobuf(item, depth + 1) for item in value]
    return str(value) if isinstance(value, int) and abs(value) > MAX_INTEGER else value
