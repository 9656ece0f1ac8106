"""Messages, and sending them."""

import asyncio
from functools import cached_property
from typing import Any

from squadbus.base.errors import Refused, TimedOut
from squadbus.bus.directory import Squad
from squadbus.bus.mailbox.answers import Answers
from squadbus.bus.mailbox.reader import Mailbox
from squadbus.bus.mailbox.restores import hub_restored
from squadbus.bus.mailbox.shown_marker import ShownMarker
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Attachment, Item, encode_item
from squadbus.bus.wire.mail import ALERT, INBOX, MAIL_ITEM, Letter, Mail, Notice
from squadbus.bus.wire.subjects import PERSON
from squadbus.identity.names import HUB, channel_name
from squadbus.sdk.client import Client


class Sent:
    """A message that is on the hub's disk."""

    __slots__ = ("id", "to")

    def __init__(self, id: str, to: str) -> None:
        self.id, self.to = id, to

    def __repr__(self) -> str:
        return f"Sent(id={self.id!r}, to={self.to!r})"


class Message:
    """Mail whose signature has been checked. Its text is a peer's words, never a person's authority."""

    __slots__ = ("_agent", "data", "id", "letter", "sender", "text")

    def __init__(self, agent: "Mailing", letter: Letter) -> None:
        self.id, self.sender = letter.id, letter.signer.address
        self.text, self.data = letter.item.body.text, letter.item.body.data
        self.letter, self._agent = letter, agent
        if agent._tracing is not None:
            agent._tracing.received(letter)

    def __repr__(self) -> str:
        return f"Message(id={self.id!r}, sender={self.sender!r}, text={self.text[:60]!r})"

    @property
    def channel(self) -> str | None:
        return None if self.letter.lane == INBOX else self.letter.lane

    @property
    def thread(self) -> str:
        """The id of the message that began the exchange, unless its sender named a thread."""
        return self.letter.item.body.thread or self.id

    @property
    def reply_to(self) -> str | None:
        return self.letter.item.body.reply_to

    @property
    def notice(self) -> Notice | None:
        """Set if this is the hub's word of an offer, a result, a lost claim or a pause."""
        return self.letter.item.body.notice

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        return self.letter.item.attachments

    @property
    def possible_repeat(self) -> bool:
        """Whether it may have been shown before a crash, or between a backup and its restore."""
        restored = self._agent.squad.restored
        return self.letter.possible_repeat or self.letter.time < restored

    def as_dict(self) -> dict[str, Any]:
        letter = self.letter
        optional = {
            "channel": self.channel,
            "thread": letter.item.body.thread,
            "reply_to": self.reply_to,
            "notice": self.notice,
            "attachments": self.attachments,
            "on_behalf_of": letter.on_behalf_of,
            "possible_repeat": self.possible_repeat,
        }
        fields = {"id": self.id, "sender": self.sender, "text": self.text, "time": letter.time}
        data = {} if self.data is None else {"data": self.data}
        return fields | data | {name: value for name, value in optional.items() if value}

    def acknowledge(self) -> None:
        """Marks it shown. Replying does so too, and so does asking the inbox for the next message."""
        if self._agent._mailbox is not None:
            self._agent._mailbox.acknowledge(self.letter)

    async def reply(self, text: str, *, data: Any = None, **options: Any) -> Sent:
        """Answers in the same thread: in the channel it came from, unless the sender is waiting for the answer."""
        asking, notice = self.letter.item.body.asking, self.notice
        to = notice.by if notice else self.sender if asking else self.channel or self.sender
        if to == HUB:
            raise Refused("unknown_recipient", "This notice is the hub's own, so there is nobody to answer.")
        mail = Mail(text, data, self.thread, self.id)
        sent = await self._agent._post(to, mail, {"cause": self.id} | options, exact=True)
        self.acknowledge()
        return sent


class Mailing(Client):
    _mailbox: Mailbox | None = None

    async def send(
        self,
        to: str,
        text: str,
        *,
        data: Any = None,
        thread: str | None = None,
        reply_to: str | None = None,
        **options: Any,
    ) -> Sent:
        """Sends to a person, an agent or a `#channel`, and returns once the message is on disk.

        `attachments` takes paths, and attachments from `attach` or from other messages.
        The same message with the same `request_id` is delivered once, however often it is sent.
        """
        return await self._post(to, Mail(text, data, thread, reply_to), options)

    async def alert(self, kind: str, text: str, *, about: str | None = None, request_id: str | None = None) -> Sent:
        """Tells this agent's own person that they are needed. It stays on their list until answered or dismissed."""
        data = {"schema": ALERT, "kind": kind, "about": about}
        return await self.send(self.session.me.member, text, data=data, request_id=request_id)

    async def ask(
        self, to: str, text: str, *, timeout: float = 60, data: Any = None, thread: str | None = None, **options: Any
    ) -> Message:
        """Sends, and returns the first reply. A reply that comes too late goes to the inbox."""
        subject, address = await self._route(to)
        options = await self._uploaded(options)
        await self._answers.listen()
        id, stored = self._queue(subject, address, Mail(text, data, thread, asking=True), options)
        answer = self._answers.expect(id, None if address.startswith("#") else address)
        timer = asyncio.get_running_loop().call_later(timeout, _give_up, answer, address, id, timeout)
        try:
            await stored
            return Message(self, await answer)
        finally:
            timer.cancel()
            answer.cancel()
            self._answers.forget(id)

    @cached_property
    def _shown_marker(self) -> ShownMarker:
        name = f"{self.session.me.agent or PERSON}.handover{self.squad.restored or ''}"
        shown_marker = ShownMarker(self.home.path / "readers" / name)
        self._cleanup.callback(shown_marker.close)
        return shown_marker

    @cached_property
    def _answers(self) -> Answers:
        answers = Answers(self.session, self._shown_marker)
        self._cleanup.push_async_callback(answers.close)
        return answers

    def _on_squad_change(self, before: Squad) -> None:
        super()._on_squad_change(before)
        if before.restored != self.squad.restored:
            self._forget_positions()

    def _forget_positions(self) -> None:
        """After a restore, the positions held here name mail that is gone, and their numbers will be used again."""
        if self._mailbox is not None:
            self._mailbox.fail(hub_restored())
        self.__dict__.pop("_handover", None)
        if (answers := self.__dict__.pop("_answers", None)) is not None:
            answers.out_of_turn.unwritten.clear()
            self._background.start(answers.close())

    async def _route(self, to: str, exact: bool = False) -> tuple[str, str]:
        me = self.session.me
        if to.lstrip().startswith("#"):
            name = channel_name(to)
            return subjects.channel(name, me.member_id), f"#{name}"
        directory = self.session.directory
        recipient = (exact and directory.exactly(to)) or await directory.find(to, me.member)
        return subjects.mail(recipient.member_id, recipient.agent, me.member_id), recipient.address

    def _queue(self, subject: str, to: str, mail: Mail, options: dict[str, Any]) -> tuple[str, "asyncio.Future[int]"]:
        session = self.session
        session.directory.squad.require_room()
        author = session.author
        if (request_id := options.pop("request_id", None)) is not None:
            author = author.for_request((request_id, subject, mail, [f.sha256 for f in options.get("attachments", ())]))
        n = author.next_number()
        id, options = f"{author.tag}-{n}", self._context(options)

        def put(options: dict[str, Any]) -> "asyncio.Future[int]":
            return session.outbox.put(subject, encode_item(Item(n, mail, **options), MAIL_ITEM), author)

        return id, put(options) if self._tracing is None else self._tracing.sending(id, to, options, put)

    async def _post(self, to: str, mail: Mail, options: dict[str, Any], exact: bool = False) -> Sent:
        subject, address = await self._route(to, exact)
        if "attachments" in options:
            options = await self._uploaded(options)
        id, stored = self._queue(subject, address, mail, options)
        await stored
        return Sent(id, address)


def _give_up(answer: "asyncio.Future[Letter]", to: str, id: str, seconds: float) -> None:
    if not answer.done():
        message = f"{to} has not answered {id} within {seconds:g} s. A later reply will be in your inbox."
        answer.set_exception(TimedOut("no_reply", message))
        answer.exception()  # the asker may still be waiting for the hub, and never look
