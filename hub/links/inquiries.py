"""Whether mail to a linked squad was shown there. Our history service asks theirs, through the two ends of the link.

Nothing crosses unasked, and a squad learns only of its own mail to those who are shared with it now.
"""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Awaitable, Callable

import msgspec
from msgspec.structs import replace

from squadbus.base.errors import Unreachable
from squadbus.bus.nats.connection import Connection, Received
from squadbus.bus.wire.history import Delivery
from squadbus.hub.links.connection import LinkConnection
from squadbus.hub.links.link_policy import LinkPolicy
from squadbus.hub.links.packets import Findings, Inquiry, Shown

_OUTGOING = "inquiry.out."  # and the squad's name. Only the hub's own account reaches these subjects
_INCOMING = "inquiry.in"
_PATIENCE_SECONDS = 2.0
_MOST_WAITING = 100


async def with_shown_abroad(connection: Connection, deliveries: list[Delivery]) -> list[Delivery]:
    """For the sender's history service. Where the other squad does not say, it is unknown."""
    abroad = defaultdict(list)
    for delivery in deliveries:
        if squad := delivery.to.partition("@")[2]:
            abroad[squad].append(delivery.id)
    answers = dict(zip(abroad, await asyncio.gather(*(_ask(connection, *one) for one in abroad.items())), strict=True))

    def completed(delivery: Delivery) -> Delivery:
        if (shown := answers.get(delivery.to.partition("@")[2])) is None:
            return delivery
        return replace(delivery, shown=shown.get(delivery.id), shown_unknown=delivery.id not in shown)

    return list(map(completed, deliveries))


async def _ask(connection: Connection, squad: str, ids: list[str]) -> Shown:
    try:
        answer = await connection.request(_OUTGOING + squad, msgspec.json.encode(ids), timeout=_PATIENCE_SECONDS)
    except Unreachable:
        return {}
    return msgspec.json.decode(answer.data, type=Shown)


async def answer_inquiries(
    connection: Connection, look_up: Callable[[str, list[str]], Awaitable[list[Delivery]]]
) -> None:
    """For the recipient's history service. `look_up` finds, among these ids, the mail that came from that squad."""
    asked: asyncio.Queue[Received] = asyncio.Queue(_MOST_WAITING)
    subscription = connection.subscribe(
        _INCOMING, lambda received: None if asked.full() else asked.put_nowait(received)
    )
    try:
        while True:
            received = await asked.get()
            found = await look_up(*msgspec.json.decode(received.data, type=tuple[str, list[str]]))
            connection.publish(received.reply.decode(), msgspec.json.encode(found))
    finally:
        connection.unsubscribe(subscription)


class Inquiries:
    """One link's part, in both directions."""

    def __init__(self, hub: Connection, line: LinkConnection, link_policy: Callable[[], LinkPolicy]) -> None:
        self._hub, self._line, self._link_policy = hub, line, link_policy
        self._numbers = itertools.count(1)
        self._ours: dict[tuple[str, int], str] = {}  # where each one's answer goes
        self._theirs: asyncio.Queue[tuple[Inquiry, str]] = asyncio.Queue(_MOST_WAITING)

    async def run(self) -> None:
        subscription = self._hub.subscribe(_OUTGOING + self._link_policy().link.name, self._send)
        try:
            while True:
                inquiry, session = await self._theirs.get()
                self._line.send(Findings(session, inquiry.number, await self._look_up(inquiry)))
        finally:
            self._hub.unsubscribe(subscription)

    def take(self, inquiry: Inquiry, session: str) -> None:
        if not self._theirs.full():
            self._theirs.put_nowait((inquiry, session))

    def on_findings(self, findings: Findings) -> None:
        if reply := self._ours.pop((findings.session, findings.number), None):
            self._hub.publish(reply, msgspec.json.encode(findings.shown))

    def _send(self, received: Received) -> None:
        if not self._line.is_up:
            self._hub.publish(received.reply.decode(), b"{}")
            return
        inquiry = Inquiry(next(self._numbers), msgspec.json.decode(received.data, type=tuple[str, ...]))
        self._ours[self._line.session, inquiry.number] = received.reply.decode()
        if len(self._ours) > _MOST_WAITING:
            del self._ours[next(iter(self._ours))]
        self._line.send(inquiry)

    async def _look_up(self, inquiry: Inquiry) -> Shown:
        question = msgspec.json.encode((self._link_policy().link.name, inquiry.ids))
        try:
            answer = await self._hub.request(_INCOMING, question, timeout=_PATIENCE_SECONDS)
        except Unreachable:
            return {}
        shared = set(self._link_policy().listing.addresses)
        return {one.id: one.shown for one in msgspec.json.decode(answer.data, type=list[Delivery]) if one.to in shared}
