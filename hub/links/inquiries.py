"""Whether mail to a linked squad was shown there. Our history service asks theirs, through the two ends of the link.

Nothing crosses unasked, and a squad learns only of its own mail to those who are shared with it now.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from squadbus.base.errors import Unreachable
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.requests import ask, serve
from squadbus.bus.wire.history import Delivery
from squadbus.hub.links.connection import LinkConnection
from squadbus.hub.links.link_policy import LinkPolicy
from squadbus.hub.links.packets import Inquiry, InquiryAnswer, Shown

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
        return await ask(connection, _OUTGOING + squad, ids, Shown, _PATIENCE_SECONDS)
    except Unreachable:
        return {}


async def answer_inquiries(
    connection: Connection, look_up: Callable[[str, list[str]], Awaitable[list[Delivery]]]
) -> None:
    """For the recipient's history service. `look_up` finds, among these ids, the mail that came from that squad."""
    await serve(connection, _INCOMING, tuple[str, list[str]], lambda asked: look_up(*asked))


class Inquiries:
    """One link's part, in both directions."""

    def __init__(self, hub: Connection, link: LinkConnection, policy: Callable[[], LinkPolicy]) -> None:
        self._hub, self._link, self._policy = hub, link, policy
        self._theirs: asyncio.Queue[tuple[Inquiry, str]] = asyncio.Queue(_MOST_WAITING)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(serve(self._hub, _OUTGOING + self._policy().link.name, tuple[str, ...], self._send))
            while True:
                inquiry, session = await self._theirs.get()
                self._link.send(InquiryAnswer(session, inquiry.number, await self._look_up(inquiry)))

    def take(self, inquiry: Inquiry, session: str) -> None:
        if not self._theirs.full():
            self._theirs.put_nowait((inquiry, session))

    async def _send(self, ids: tuple[str, ...]) -> Shown:
        if not self._link.is_up:
            return {}
        answer = await self._link.request(lambda number: Inquiry(number, ids), InquiryAnswer, _PATIENCE_SECONDS)
        return answer.shown if answer else {}

    async def _look_up(self, inquiry: Inquiry) -> Shown:
        question = (self._policy().link.name, inquiry.ids)
        try:
            found = await ask(self._hub, _INCOMING, question, list[Delivery], _PATIENCE_SECONDS)
        except Unreachable:
            return {}
        shared = set(self._policy().listing.addresses)
        return {one.id: one.shown for one in found if one.to in shared}
