"""Messages, and sending them."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from squadbus.base.errors import Refused, TimedOut
from squadbus.bus.directory import Recipient, Squad
from squadbus.bus.mailbox.answers import Answers
from squadbus.bus.mailbox.reader import Mailbox
from squadbus.bus.mailbox.restores import hub_restored
from squadbus.bus.mailbox.shown_marker import ShownMarker
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Attachment, Item, encode_item
from squadbus.bus.wire.mail import ALERT, INBOX, MAIL_ITEM, Letter, Mail, Notice
from squadbus.bus.wire.subjects import PERSON
from squadbus.identity.names import HUB, Address, channel_name
from squadbus.sdk.attachments import Attachables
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

    async def reply(
        self,
        text: str,
        *,
        data: Any = None,
        attachments: Attachables = (),
        request_id: str | None = None,
        cause: str | None = None,
        trace: str | None = None,
    ) -> Sent:
        """Answers in the same thread: in the channel it came from, unless the sender is waiting for the answer."""
        agent, letter, notice = self._agent, self.letter, self.notice
        if (notice.by if notice else self.sender) == HUB:
            raise Refused("unknown_recipient", "This notice is the hub's own, so there is nobody to answer.")
        if notice:
            route = agent._route_to(await agent.session.directory.named(notice.by, letter.time))
        elif self.channel and not letter.item.body.asking:
            route = await agent._route(self.channel)
        else:
            route = agent._route_to(await agent.session.directory.sender(letter.signer))
        extras = await agent._extras(attachments, cause or self.id, trace)
        sent = await agent._post(*route, Mail(text, data, self.thread, self.id), request_id, extras)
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
        attachments: Attachables = (),
        request_id: str | None = None,
        cause: str | None = None,
        trace: str | None = None,
    ) -> Sent:
        """Sends to a person, an agent or a `#channel`, and returns once the message is on disk.

        `attachments` takes paths, and attachments from `attach` or from other messages.
        The same message with the same `request_id` is delivered once, however often it is sent.
        """
        route, extras = await self._route(to), await self._extras(attachments, cause, trace)
        return await self._post(*route, Mail(text, data, thread, reply_to), request_id, extras)

    async def alert(self, kind: str, text: str, *, about: str | None = None, request_id: str | None = None) -> Sent:
        """Tells this agent's own person that they are needed. It stays on their list until answered or dismissed."""
        data = {"schema": ALERT, "kind": kind, "about": about}
        return await self.send(self.session.me.member, text, data=data, request_id=request_id)

    async def ask(
        self,
        to: str,
        text: str,
        *,
        timeout: float = 60,
        until: Callable[[Message], bool] | None = None,
        data: Any = None,
        thread: str | None = None,
        attachments: Attachables = (),
        request_id: str | None = None,
        cause: str | None = None,
        trace: str | None = None,
    ) -> Message:
        """Sends, and returns the first reply. After a time-out or a cancellation, the reply goes to the inbox.

        With `until`, it returns the first reply for which that is true. The earlier ones count as shown.
        """
        answers = self._answers
        if answers.is_listening:
            subject, address = await self._route(to)
        else:
            (subject, address), _ = await asyncio.gather(self._route(to), answers.listen())
        extras = await self._extras(attachments, cause, trace)
        id, stored = self._queue(subject, address, Mail(text, data, thread, asking=True), request_id, extras)
        is_final = None if until is None else lambda letter: until(Message(self, letter))
        answer = answers.expect(id, None if address.startswith("#") else address, is_final)
        stored.add_done_callback(partial(_fail_if_not_stored, answer))
        timer = asyncio.get_running_loop().call_later(timeout, _give_up, answer, address, id, timeout)
        reply = None
        try:
            reply = Message(self, await answer)
            return reply
        except TimedOut:
            await stored  # or the question may not have been put at all
            raise
        finally:
            timer.cancel()
            answers.settle(id, answer, shown=reply is not None)

    def prepare_to_ask(self, to: str) -> None:
        """Call it before connecting, and the first `ask` takes one round trip less."""
        session = self.session
        session.prefetch(session.inbox_stream, session.inbox_subject)
        with suppress(Refused):  # a channel needs no looking up, and `ask` refuses what is no name at all
            session.connection.at_login.append(partial(session.directory.look_up, Address.parse(to).name))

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
        if self.session.directory.failure is not None and self._mailbox is not None:
            self._mailbox.fail(self.session.directory.failure)
        if before.restored != self.squad.restored:
            self._forget_positions()

    def _forget_positions(self) -> None:
        """After a restore, the positions held here name mail that is gone, and their numbers will be used again."""
        if self._mailbox is not None:
            self._mailbox.fail(hub_restored())
        self.__dict__.pop("_shown_marker", None)
        if (answers := self.__dict__.pop("_answers", None)) is not None:
            answers.out_of_turn.unwritten.clear()
            self._background.start(answers.close())

    async def _route(self, to: str) -> tuple[str, str]:
        """The subject and the full address."""
        me = self.session.me
        if to.lstrip().startswith("#"):
            name = channel_name(to)
            return subjects.channel(name, me.member_id), f"#{name}"
        return self._route_to(await self.session.directory.find(to, me.member))

    def _route_to(self, recipient: Recipient) -> tuple[str, str]:
        return subjects.mail(recipient.member_id, recipient.agent, self.session.me.member_id), recipient.address

    def _queue(
        self, subject: str, to: str, mail: Mail, request_id: str | None, extras: dict[str, Any]
    ) -> tuple[str, "asyncio.Future[int]"]:
        session = self.session
        session.require_room()
        author = session.author
        if request_id is not None:
            author = author.for_request((request_id, subject, mail, [file.sha256 for file in extras["attachments"]]))
        n = author.next_number()
        id = f"{author.tag}-{n}"

        def put(extras: dict[str, Any]) -> "asyncio.Future[int]":
            return session.outbox.put(subject, encode_item(Item(n, mail, **extras), MAIL_ITEM), author)

        return id, put(extras) if self._tracing is None else self._tracing.sending(id, to, extras, put)

    async def _post(self, subject: str, to: str, mail: Mail, request_id: str | None, extras: dict[str, Any]) -> Sent:
        id, stored = self._queue(subject, to, mail, request_id, extras)
        await stored
        return Sent(id, to)


def _fail_if_not_stored(answer: "asyncio.Future[Letter]", stored: "asyncio.Future[int]") -> None:
    if not stored.cancelled() and (error := stored.exception()) and not answer.done():
        answer.set_exception(error)


def _give_up(answer: "asyncio.Future[Letter]", to: str, id: str, seconds: float) -> None:
    if not answer.done():
        message = f"{to} has not answered {id} within {seconds:g} s. A later reply will be in your inbox."
        answer.set_exception(TimedOut("no_reply", message))
