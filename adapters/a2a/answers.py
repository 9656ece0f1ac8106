"""What passes between the bus and an outside agent, in each one's form."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from a2a import types

from squadbus.adapters.a2a.outside import MAX_ANSWER_BYTES, Answer
from squadbus.adapters.a2a.parts import Content, file_part, plain_parts, read_parts
from squadbus.base.errors import Refused
from squadbus.base.text import shorten
from squadbus.bus.wire.frames import Attachment, encode
from squadbus.bus.wire.limits import MAX_ITEM_BYTES
from squadbus.sdk.agent import Agent

_ROOM_BYTES = MAX_ITEM_BYTES // 2
_EXCERPT_CHARACTERS = 2000


async def message_of(agent: Agent, id: str, text: str, data: Any, files: Iterable[Attachment]) -> types.Message:
    files = list(files)
    if sum(file.size for file in files) > MAX_ANSWER_BYTES:
        raise Refused("too_large", f"At most {MAX_ANSWER_BYTES:,} bytes of files go to an outside agent at once.")
    parts = [*plain_parts(text, data), *[await file_part(agent, file) for file in files]]
    return types.Message(message_id=id, role=types.Role.ROLE_USER, parts=parts)


def is_complete(answer: Answer) -> bool:
    return isinstance(answer, types.Message) or answer.status.state == types.TaskState.TASK_STATE_COMPLETED


def wants_input(answer: Answer) -> bool:
    return isinstance(answer, types.Task) and answer.status.state == types.TaskState.TASK_STATE_INPUT_REQUIRED


async def read_answer(agent: Agent, answer: Answer) -> tuple[str, dict[str, Any]]:
    """Its text, and the `data` and `attachments` to send with it."""
    if isinstance(answer, types.Message):
        parts = list(answer.parts)
    else:
        artifacts = answer.artifacts if is_complete(answer) else ()
        parts = [*(part for artifact in artifacts for part in _joined(artifact.parts)), *answer.status.message.parts]
    content = await _within_limits(agent, await read_parts(agent, parts))
    text = content.text
    if isinstance(answer, types.Task) and not is_complete(answer):
        state = types.TaskState.Name(answer.status.state).removeprefix("TASK_STATE_").lower().replace("_", " ")
        text = f"{state}: {text}" if text else state
    data = content.data[0] if len(content.data) == 1 else content.data or None
    return text, {"data": data, "attachments": content.attachments}


def _joined(parts: Iterable[types.Part]) -> Iterator[types.Part]:
    """A server that streams an artifact stores each chunk as a part of its own."""

    def whole_of(part: types.Part) -> object:
        kind = part.WhichOneof("content")
        return (kind, part.filename) if kind == "text" or (kind == "raw" and part.filename) else object()

    for _, group in groupby(parts, whole_of):
        whole, chunks = types.Part(), list(group)
        whole.CopyFrom(chunks[0])
        if whole.HasField("text"):
            whole.text = "".join(chunk.text for chunk in chunks)
        elif whole.HasField("raw"):
            whole.raw = b"".join(chunk.raw for chunk in chunks)
        yield whole


async def _within_limits(agent: Agent, content: Content) -> Content:
    """What is too long for a message goes with it as a file."""
    if len(encode((content.text, content.data))) <= _ROOM_BYTES:
        return content
    files = [await agent.attach(content.text.encode(), name="answer.txt")]
    if content.data:
        files.append(await agent.attach(encode(content.data), name="answer.json"))
    text = f"{shorten(content.text, _EXCERPT_CHARACTERS)}\n(The whole answer is attached.)"
    return Content(text, [], (*content.attachments, *files))
