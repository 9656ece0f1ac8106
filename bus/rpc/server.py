"""A hub service's side of a call: it takes calls fairly, checks them, and sends signed replies."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Union

import msgspec
from msgspec import Raw

from squadbus.base.errors import Refused
from squadbus.base.tasks import Background
from squadbus.bus.directory import Member
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.streams import Stored
from squadbus.bus.nats.tail import Tail
from squadbus.bus.rpc.calls import CALL_FRAME, MAX_LIFETIME_MS, SCHEMA, Action, Call, Reply
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, Item, Trust, now_ms
from squadbus.bus.wire.limits import MAX_ITEM_BYTES, too_large
from squadbus.bus.wire.links import VISITORS_ACTIONS
from squadbus.bus.wire.versions import mismatch
from squadbus.identity.certificates import Signer

_SHARE_SECONDS = 0.02  # of each round, for one queue
_MOST_POSTPONED = 1024


@dataclass(slots=True, eq=False)
class Request:
    """One verified call."""

    signer: Signer
    session: str
    item: Item[Call]
    action: Action[Any]
    wire: bytes  # the signed frame, and this call's place in it
    index: int
    on_behalf_of: str | None = None


class ActionReader:
    def __init__(self, actions: Iterable[type[Action[Any]]]) -> None:
        self._decode = msgspec.json.Decoder(Union[tuple(actions)]).decode  # noqa: UP007

    def read(self, call: Call) -> Action[Any]:
        if not 1 <= call.schema <= SCHEMA:
            raise Refused(
                "unknown_schema",
                f"This hub reads calls of schema {SCHEMA}, not {call.schema}. Upgrade squadbus on the hub.",
            )
        if len(call.action) > MAX_ITEM_BYTES:
            raise too_large(len(call.action))
        try:
            action: Action[Any] = self._decode(call.action)
        except (ValueError, RecursionError) as error:
            code = "unknown_action" if str(error).endswith("`$.action`") else "invalid"
            raise Refused(code, str(error)[:500].replace("$.", "")) from None
        return action


@dataclass(eq=False)
class _Queue:
    role: str
    tail: Tail
    first: bool  # an operator's own
    frames: deque[Stored] = field(default_factory=deque)
    opened: deque[Request] = field(default_factory=deque)
    postponed: deque[Request] = field(default_factory=deque)
    emptied: asyncio.Event = field(default_factory=asyncio.Event)


class RpcServer:
    def __init__(
        self, connection: Connection, author: Author, trust: Trust, service: str, actions: Iterable[type[Action[Any]]]
    ) -> None:
        self.has_calls = asyncio.Event()  # set while calls wait to be taken
        self._connection, self._author, self._trust, self._service = connection, author, trust, service
        self._reader = ActionReader(actions)
        self._queues: dict[tuple[str, str], _Queue] = {}
        self._ready: dict[_Queue, None] = {}
        self._replies: defaultdict[tuple[str, str, str], list[bytes]] = defaultdict(list)
        self._sealed: list[tuple[str, bytes]] = []
        self._background = Background()

    async def serve(self, members: Iterable[Member]) -> None:
        """Starts on each new member's calls from now: whoever called earlier calls again."""
        # A linked squad's callers share one place in the round.
        linked = [Member(name, f"@{squad}") for squad, name in self._trust.linked.items() if self._service == "control"]
        for member in (*members, *linked):
            for role in ("person", "agent"):
                if (member.id, role) not in self._queues:
                    subject = subjects.call(self._service, role, member.id)
                    tail = await Tail.from_now(self._connection, subjects.COMMANDS, subject)
                    self._queues[member.id, role] = queue = _Queue(role, tail, first=False)
                    self._background.start(self._fill(queue))
            self._queues[member.id, "person"].first = "operator" in member.roles

    async def close(self) -> None:
        await self._background.close()

    def take(self, postpone: Callable[[Request], bool] = lambda _: False) -> Iterator[Request]:
        """One round of calls. The time that the caller spends on each counts against its sender's share."""
        for queue, ends in self._turns():
            while time.perf_counter() < ends:
                if queue.opened:
                    request = queue.opened.popleft()
                    if postpone(request):
                        queue.postponed.append(request)
                    else:
                        yield request
                elif queue.frames and len(queue.postponed) < _MOST_POSTPONED:
                    self._open(queue.frames.popleft(), queue)
                else:
                    break

    def take_postponed(self) -> Iterator[Request]:
        for queue, ends in self._turns():
            while queue.postponed and time.perf_counter() < ends:
                yield queue.postponed.popleft()

    def _turns(self) -> Iterator[tuple[_Queue, float]]:
        """Operators first, then whoever has waited longest. A caller that stops early loses nothing."""
        for queue in sorted(self._ready, key=lambda queue: not queue.first):
            self._ready[queue] = self._ready.pop(queue)
            yield queue, time.perf_counter() + _SHARE_SECONDS
            if not queue.frames:
                queue.emptied.set()
                if not (queue.opened or queue.postponed):
                    del self._ready[queue]
        if not self._ready:
            self.has_calls.clear()

    def reply(self, request: Request, reply: Reply) -> None:
        self._queue_reply(request.signer, request.session, reply)

    def answer(self, request: Request, result: object, *, later: bool = False) -> None:
        self.reply(request, Reply(request.item.n, Raw(msgspec.json.encode(result)), later=later))

    def refuse(self, request: Request, refusal: Refused) -> None:
        self.reply(request, Reply(request.item.n, code=refusal.code, message=refusal.message))

    def seal(self) -> None:
        """Signs the replies so far. Nothing is sent until `flush`."""
        # The last replies are to those who waited for the others' commands, and they are the next to act.
        for (squad, member_id, session), items in reversed(self._replies.items()):
            subject = subjects.reply(member_id, session)
            self._sealed += [(subject, wire) for wire in self._author.seal_all(subject, items, squad)]
        self._replies.clear()

    def flush(self) -> None:
        self.seal()
        self._connection.publish_all(self._sealed)
        self._sealed.clear()

    def _queue_reply(self, signer: Signer, session: str, reply: Reply) -> None:
        item = msgspec.json.encode(Item(self._author.next_number(), reply))
        self._replies[signer.squad, signer.member_id, session].append(item)

    def _open(self, stored: Stored, queue: _Queue) -> None:
        if (opened := stored.open(self._trust, CALL_FRAME)) is None:
            return
        frame, signer = opened
        now = now_ms()
        for index, item in enumerate(frame.items):
            try:
                if signer.role != queue.role:
                    raise Refused("misaddressed", "People and agents each call on their own subject.")
                if 1 <= item.body.schema < SCHEMA:
                    raise mismatch(SCHEMA, item.body.schema)
                if not now <= item.body.expires <= now + MAX_LIFETIME_MS:
                    raise Refused("expired", "The call has expired, or its expiry is too far off. Send it again.")
                action = self._reader.read(item.body)
                if signer.squad != self._trust.squad and action.__struct_config__.tag not in VISITORS_ACTIONS:
                    raise Refused("not_shared", "A linked squad may only see, claim and finish shared work.")
            except Refused as refusal:
                self._trust.refused[refusal.code] += 1
                self._queue_reply(signer, frame.session, Reply(item.n, code=refusal.code, message=refusal.message))
            else:
                queue.opened.append(
                    Request(signer, frame.session, item, action, stored.data, index, frame.on_behalf_of)
                )

    async def _fill(self, queue: _Queue) -> None:
        with queue.tail as tail:
            while True:
                queue.frames.extend(await tail.read())
                queue.emptied.clear()
                self._ready[queue] = None
                self.has_calls.set()
                await queue.emptied.wait()
