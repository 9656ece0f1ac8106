"""One caller's tasks at one endpoint, as the hub's handoffs."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Container
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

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
_FOLLOW_UPS = 1000  # among which a repeat is recognised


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

    async def send(self, message: Message, trace: str | None) -> Started:
        """The message's id gives the request id, so the hub answers a retried message with its first receipt."""
        self.token_agent.require_running(self.batch)
        self.token_agent.heartbeat.progress()
        request_id = fingerprint(f"{self.batch} {message.task_id} {message.message_id}", 32)
        try:
            return await (self._add_to if message.task_id else self._begin)(message, request_id, trace)
        except Refused as refusal:
            raise _reused() if refusal.code == "request_id_reused" else refusal from None

    async def cancel(self, id: str) -> Handoff:
        handoff = await self.get(id)
        if handoff.state != "cancelled":
            await self.token_agent.cancel(handoff.id, "The caller cancelled it.")
        return await self.get(id)

    async def changes(self, handoff: Handoff, until: Container[str]) -> AsyncGenerator[Handoff]:
        """The hub announces only an outcome, so the states before and after one are polled."""
        outcome: asyncio.Task[Handoff] | None = None
        delay = _FIRST_LOOK_SECONDS
        try:
            while handoff.state not in until:
                if outcome is None and handoff.state not in OUTCOMES:
                    outcome = asyncio.create_task(self.token_agent.outcome(handoff.id))
                await (asyncio.wait([outcome], timeout=delay) if outcome else asyncio.sleep(delay))
                before, delay = handoff, min(2 * delay, _LOOK_SECONDS)
                if outcome and outcome.done():
                    handoff, outcome = outcome.result(), None
                else:
                    with suppress(Unreachable):  # a stream outlasts an outage
                        handoff = await self.get(handoff.id)
                if (handoff.state, handoff.fence) != (before.state, before.fence):
                    yield handoff
        finally:
            await stop(outcome)

    async def artifacts(self, handoff: Handoff, room: int = INLINE_BYTES) -> list[Artifact]:
        if handoff.state != "done":
            return []
        files, artifacts = files_of(handoff), []
        if handoff.result or handoff.result_data is not None or not files:
            artifacts.append(Artifact(artifact_id="result", parts=plain_parts(handoff.result, handoff.result_data)))
        for number, file in enumerate(files):
            part = Part(url=f"{self._url}/files/{handoff.id}/{number}", filename=file.name, media_type=file.media_type)
            if file.size < room:
                room -= file.size
                part = await file_part(self.token_agent, file)
            artifacts.append(Artifact(artifact_id=f"file-{number}", name=file.name, parts=[part]))
        return artifacts

    async def _begin(self, message: Message, request_id: str, trace: str | None) -> Started:
        content, target = await read_message(self.token_agent, message), self._target
        offered = await self.token_agent.offer(
            title_of(content.text),
            content.text,
            data=Conversation.begin(message.context_id or request_id, message.message_id, content),
            to=target.name if target.kind == "agents" else None,
            capability=target.name if target.kind == "capabilities" else None,
            batch=self.batch,
            attachments=content.attachments,
            request_id=request_id,
            trace=trace,
        )
        return Started(offered.id, offered.outcome)

    async def _add_to(self, message: Message, request_id: str, trace: str | None) -> Started:
        """It answers a task that has stopped. To one that is being worked on, it is mail to the worker."""
        agent, handoff = self.token_agent, await self.get(message.task_id)
        conversation, content = Conversation.of(handoff), await read_message(agent, message)
        if message.context_id not in ("", conversation.context):
            raise Refused("invalid", f"{handoff.id} belongs to another context. Leave the context out.")
        options: dict[str, Any] = {"request_id": request_id, "attachments": content.attachments, "trace": trace}
        if (earlier := await self._text_sent_as(message.message_id, handoff)) is not None:
            if earlier != content.text:
                raise _reused()
        elif handoff.state in ("blocked", "orphaned"):
            text, conversation = conversation.answered(handoff, message.message_id, content)
            await agent.do(Retry(handoff.id, text=text, data=conversation), **options)
        elif not handoff.is_open:
            raise Refused("wrong_state", f"{handoff.id} has ended. Start another task.")
        elif worker := handoff.owner or handoff.to:
            data = {"a2a": 1, "task": handoff.id, "id": message.message_id, "data": content.data}
            await agent.send(worker, content.text, data=data, thread=handoff.id, cause=handoff.id, **options)
        else:
            raise Refused("wrong_state", f"Nobody is working on {handoff.id} yet. Send this again once it is working.")
        return Started(handoff.id, partial(agent.outcome, handoff.id))

    async def _text_sent_as(self, message_id: str, handoff: Handoff) -> str | None:
        for said in Conversation.of(handoff).messages:
            if said.id == message_id:
                return handoff.text[slice(*said.span)]
        for mail in await self.token_agent.history(kind="mail", thread=handoff.id, limit=_FOLLOW_UPS):
            if mail.sender == self.token_agent.name and mail.data["id"] == message_id:
                return mail.text
        return None


def _reused() -> Refused:
    return Refused("message_id_reused", "You sent another message with this messageId. Give each message its own.")
