"""One caller's tasks at one endpoint, as the hub's handoffs."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from a2a.types import Artifact, Message, Part

from squadbus.adapters.a2a.cards import Target
from squadbus.adapters.a2a.conversation import Conversation, title_of
from squadbus.adapters.a2a.parts import file_part, plain_parts, read_message
from squadbus.adapters.gateway.token_agent import TokenAgent
from squadbus.base.errors import Refused, Unreachable
from squadbus.base.tasks import stop
from squadbus.bus.wire.frames import Attachment
from squadbus.control.handoff_actions import Retry
from squadbus.control.lifecycle import OUTCOMES
from squadbus.control.rows import Handoff
from squadbus.identity.keys import fingerprint

INLINE_BYTES = 1024 * 1024  # of a task's files together; the rest are fetched by URL
_FIRST_LOOK_SECONDS, _LOOK_SECONDS = 0.05, 1.0


class Started(NamedTuple):
    id: str
    outcome: Callable[[], Awaitable[Handoff]]


def files_of(handoff: Handoff) -> list[Attachment]:
    evidence = [one.attachment for one in handoff.proof if one.attachment and one.fence == handoff.fence]
    return list(dict.fromkeys([*handoff.result_attachments, *evidence])) if handoff.state == "done" else []


class Tasks:
    def __init__(self, token_agent: TokenAgent, target: Target, base_url: str) -> None:
        self.token_agent = token_agent
        # A batch of their own lets the hub list them, and an operator pause them.
        self.batch = f"a2a-{token_agent.token.name[:32]}-{fingerprint(token_agent.name + target.path, 8)}"
        self._target, self._url = target, base_url + target.path

    async def get(self, id: str) -> Handoff:
        handoff = await self.token_agent.handoff(id) if 0 < len(id) <= 200 else None
        if handoff is None or (handoff.offerer, handoff.batch) != (self.token_agent.name, self.batch):
            raise Refused("unknown_handoff", "There is no such task.")
        return handoff

    async def send(self, message: Message) -> Started:
        """The message's id gives the request id, so the hub answers a retried message with its first receipt."""
        self.token_agent.require_running(self.batch)
        self.token_agent.heartbeat.progress()
        request_id = fingerprint(f"{self.batch} {message.task_id} {message.message_id}", 32)
        if message.task_id:
            return await self._answer(await self.get(message.task_id), message, request_id)
        content = await read_message(self.token_agent, message)
        offered = await self.token_agent.offer(
            title_of(content.text),
            content.text,
            data=Conversation.begin(message.context_id or request_id, message.message_id, content),
            batch=self.batch,
            attachments=content.attachments,
            request_id=request_id,
            **self._target.terms,
        )
        return Started(offered.id, offered.outcome)

    async def cancel(self, id: str) -> Handoff:
        handoff = await self.get(id)
        if handoff.state != "cancelled":
            await self.token_agent.cancel(handoff.id, "The caller cancelled it.")
        return await self.get(id)

    async def changes(self, handoff: Handoff) -> AsyncGenerator[Handoff]:
        """Until its outcome. The hub announces only that, so the states before it are polled."""
        outcome, delay = asyncio.create_task(self.token_agent.outcome(handoff.id)), _FIRST_LOOK_SECONDS
        try:
            while handoff.state not in OUTCOMES:
                await asyncio.wait([outcome], timeout=delay)
                before, delay = handoff, min(2 * delay, _LOOK_SECONDS)
                if outcome.done():
                    handoff = outcome.result()
                else:
                    with suppress(Unreachable):  # a stream outlasts an outage
                        handoff = await self.get(handoff.id)
                if handoff.state != before.state:
                    yield handoff
        finally:
            await stop(outcome)

    async def artifacts(self, handoff: Handoff, room: int = INLINE_BYTES) -> list[Artifact]:
        if handoff.state != "done":
            return []
        artifacts = [Artifact(artifact_id="result", parts=plain_parts(handoff.result, handoff.result_data))]
        for number, file in enumerate(files_of(handoff)):
            part = Part(url=f"{self._url}/files/{handoff.id}/{number}", filename=file.name, media_type=file.media_type)
            if file.size < room:
                room -= file.size
                part = await file_part(self.token_agent, file)
            artifacts.append(Artifact(artifact_id=f"file-{number}", name=file.name, parts=[part]))
        return artifacts

    async def _answer(self, handoff: Handoff, message: Message, request_id: str) -> Started:
        conversation = Conversation.of(handoff)
        if message.context_id not in ("", conversation.context):
            raise Refused("invalid", f"{handoff.id} belongs to another context. Leave the context out.")
        if not any(said.id == message.message_id for said in conversation.messages):
            if handoff.state not in ("blocked", "orphaned"):
                raise Refused("wrong_state", f"{handoff.id} is not waiting for input. Start another task.")
            content = await read_message(self.token_agent, message)
            text, conversation = conversation.answered(handoff, message.message_id, content)
            retry = Retry(handoff.id, text=text, data=conversation)
            await self.token_agent.do(retry, request_id=request_id, attachments=content.attachments)
        return Started(handoff.id, partial(self.token_agent.outcome, handoff.id))
