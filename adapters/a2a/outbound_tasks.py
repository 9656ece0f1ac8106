"""Handoffs that an outside agent does. Each one's task is noted on disk, so that no restart starts it twice."""

import asyncio
from pathlib import Path
from typing import Any, Literal

import msgspec
from a2a.types import Message, Task
from msgspec.structs import replace

from squadbus.adapters.a2a.answers import is_complete, message_of, read_answer, wants_input
from squadbus.adapters.a2a.outside import Answer, Outside
from squadbus.base.errors import Refused, SquadbusError, Unreachable, best_effort
from squadbus.base.files import read_json, write_json
from squadbus.base.tasks import stop
from squadbus.base.text import shorten
from squadbus.identity.keys import fingerprint
from squadbus.sdk.agent import Agent
from squadbus.sdk.claims import Claim

_REASON_CHARACTERS = 2000
_GRACE_SECONDS = 10


class OutboundTask(msgspec.Struct, frozen=True):
    version: Literal[1] = 1
    stage: Literal["sending", "running", "asking"] = "sending"
    task: str = ""
    context: str = ""
    text_sent: int = 0  # of the handoff's text and files; a retry adds to both
    files_sent: int = 0


class OutboundTasks:
    def __init__(self, agent: Agent, outside: Outside, folder: Path) -> None:
        self._agent, self._outside, self._folder = agent, outside, folder

    def unfinished(self) -> list[str]:
        return [path.stem for path in self._folder.glob("*.json")]

    async def run(self, claim: Claim) -> None:
        """Raises if the claim is lost. The outside task goes on then, and taking the handoff back finds it."""
        async with claim:
            try:
                answer = await self._outside.outcome(await self._start_and_note(claim))
                text, extras = await read_answer(self._agent, answer)
            except SquadbusError as error:
                await self._give_up(claim, error)
                return
            if not is_complete(answer):
                await claim.block(shorten(text, _REASON_CHARACTERS))
            elif refusal := await _complete(claim, text, extras):
                await claim.block(shorten(f"The outside agent finished, but: {refusal}", _REASON_CHARACTERS))
            outbound_task = self._load(claim.id) if wants_input(answer) else None
            self._save(claim.id, outbound_task and replace(outbound_task, stage="asking"))

    async def call_off(self, id: str) -> None:
        if (outbound_task := self._load(id)) and outbound_task.task:
            with best_effort():
                await self._outside.cancel(outbound_task.task)
        self._save(id, None)

    async def _start_and_note(self, claim: Claim) -> Answer:
        """If interrupted, it gives the task's id a moment to arrive: without that, nobody could cancel the task."""
        starting = asyncio.create_task(self._start(claim))
        try:
            return await asyncio.shield(starting)
        finally:
            await asyncio.wait([starting], timeout=_GRACE_SECONDS)
            await stop(starting)

    async def _start(self, claim: Claim) -> Answer:
        earlier = self._load(claim.id)
        if earlier and earlier.stage == "sending":
            self._save(claim.id, None)
            raise Unreachable("interrupted", "It is unknown whether the outside agent got this. A retry sends it anew.")
        if earlier and earlier.stage == "running":
            return await self._outside.get(earlier.task)
        message = await self._message(claim, earlier)
        sent = replace(earlier, stage="running") if earlier else OutboundTask()
        sent = replace(sent, text_sent=len(claim.text), files_sent=len(claim.attachments))
        self._save(claim.id, sent)
        try:
            answer = await self._outside.send(message)
        except SquadbusError as error:
            if not earlier or error.code in ("not_delivered", "not_admitted"):
                self._save(claim.id, earlier)
            elif isinstance(error, Unreachable):  # the task may just be taking longer than one request may
                return await self._outside.get(earlier.task)
            raise
        if isinstance(answer, Task):
            self._save(claim.id, replace(sent, stage="running", task=answer.id, context=answer.context_id))
        return answer

    async def _message(self, claim: Claim, asking: OutboundTask | None) -> Message:
        """The whole handoff; or, to a task that asked for input, what the retry has added."""
        id = fingerprint(f"{claim.id} {claim.fence}", 32)
        if asking is None:
            text = f"{claim.title}\n\n{claim.text}".strip()
            return await message_of(self._agent, id, text, claim.data, claim.attachments)
        text = claim.text[asking.text_sent :].strip() or "Go on."
        message = await message_of(self._agent, id, text, claim.data, claim.attachments[asking.files_sent :])
        message.task_id, message.context_id = asking.task, asking.context
        return message

    async def _give_up(self, claim: Claim, error: SquadbusError) -> None:
        """Unless the task is known to be over, its note stays, so that a retry looks for the same task."""
        if isinstance(error, Refused) and error.code != "not_admitted":
            self._save(claim.id, None)
        await claim.block(shorten(str(error), _REASON_CHARACTERS))

    def _load(self, id: str) -> OutboundTask | None:
        path = self._folder / f"{id}.json"
        return read_json(path, OutboundTask) if path.exists() else None

    def _save(self, id: str, outbound_task: OutboundTask | None) -> None:
        if outbound_task is None:
            (self._folder / f"{id}.json").unlink(missing_ok=True)
        else:
            write_json(self._folder / f"{id}.json", outbound_task)


async def _complete(claim: Claim, text: str, extras: dict[str, Any]) -> Refused | None:
    """The offer may have asked for evidence, which an outside agent cannot give."""
    try:
        await claim.complete(text, **extras)
    except Refused as refusal:
        if claim.loss is not None:
            raise
        return refusal
    return None
