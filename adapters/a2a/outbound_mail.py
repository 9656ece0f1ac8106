"""Mail to an outside agent. A thread is an A2A context, and the agent's answer is the reply."""

import asyncio
import time
from dataclasses import dataclass, field

from a2a import types
from cachetools import LRUCache

from squadbus.adapters.a2a.answers import message_of, read_answer, wants_input
from squadbus.adapters.a2a.outside import Answer, Outside
from squadbus.base.errors import SquadbusError
from squadbus.bus.mailbox.reader import Mailbox
from squadbus.sdk.agent import Agent
from squadbus.sdk.mail import Message
from squadbus.vendors.budget import WakeBudget

TURNS_PER_HOUR = 30  # in one thread with another agent: each answer may draw another, for ever
_THREADS_REMEMBERED = 10_000
_RETRY_SECONDS = 2


@dataclass
class _Thread:
    context: str = ""
    asking_task: str = ""
    budget: WakeBudget = field(default_factory=lambda: WakeBudget(TURNS_PER_HOUR))


class OutboundMail:
    def __init__(self, agent: Agent, outside: Outside, mailbox: Mailbox) -> None:
        self._agent, self._outside, self._mailbox = agent, outside, mailbox
        self._threads = LRUCache[tuple[str, str], _Thread](_THREADS_REMEMBERED)

    async def forward(self, mail: Message) -> None:
        """The mail stays pending until it has its reply."""
        thread = self._threads.setdefault((mail.sender, mail.thread), _Thread())
        was_spent = thread.budget.is_spent
        if "/" in mail.sender and not thread.budget.take(time.time()):
            self._mailbox.leave_for_later(mail.letter)
            if not was_spent:
                await self._agent.alert(
                    "budget_spent",
                    f"{mail.sender} and {self._agent.name} have taken {TURNS_PER_HOUR} turns in thread {mail.thread}. "
                    "The rest of it waits until you restart `squadbus a2a attach`.",
                )
            return
        try:
            answer = await self._outside.outcome(await self._deliver(mail, thread))
            thread.context = answer.context_id
            thread.asking_task = answer.id if isinstance(answer, types.Task) and wants_input(answer) else ""
            text, extras = await read_answer(self._agent, answer)
        except SquadbusError as error:
            thread.asking_task = ""
            text, extras = f"The gateway has no answer from the outside agent. {error}", {}
        await mail.reply(text, **extras)

    async def _deliver(self, mail: Message, thread: _Thread) -> Answer:
        message = await message_of(self._agent, mail.id, mail.text, mail.data, mail.attachments)
        message.context_id, message.task_id = thread.context, thread.asking_task
        message.metadata.update({"sender": mail.sender, "possible_repeat": mail.possible_repeat})
        self._mailbox.hand_over(mail.letter)
        while True:
            try:
                return await self._outside.send(message)
            except SquadbusError as error:
                if error.code != "not_delivered":
                    raise
            await asyncio.sleep(_RETRY_SECONDS)
            await self._agent.checkpoint()
