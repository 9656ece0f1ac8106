"""The client's side of a call. A call is sent again until it is answered: the request id makes that safe."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast
from weakref import WeakValueDictionary

import msgspec
from msgspec import Raw

from squadbus.base.errors import Refused, Unreachable
from squadbus.bus.directory import Squad
from squadbus.bus.nats.connection import Received
from squadbus.bus.nats.transport import SLOWEST_BYTES_PER_SECOND
from squadbus.bus.rpc.calls import (
    CALL_ITEM,
    LIFETIME_MS,
    REPLY_FRAME,
    SCHEMA,
    Action,
    Call,
    Mode,
    Reply,
    Result,
    result_type,
)
from squadbus.bus.rpc.remote_calls import RemoteCall, remote_call_for
from squadbus.bus.session import Session
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Attachment, Frame, Item, encode, encode_item, now_ms
from squadbus.identity.names import HUB

_RESEND_SECONDS = 1.0
_RESEND_WAITING_SECONDS = 15.0
_TICK_SECONDS = 0.25


@dataclass(slots=True, eq=False)
class Pending:
    n: int
    service: str
    request: str
    action: Raw
    mode: Mode
    cause: str | None
    trace: str | None
    attachments: tuple[Attachment, ...]
    answer: "asyncio.Future[Reply]"
    deadline: float
    tidying: bool  # nobody waits for the answer, but it should be sent before closing
    sent_at: float = 0.0  # first, by our wall clock
    answered_at: int = 0  # by the hub's
    resend_at: float = 0.0
    tries: int = 0
    remote: RemoteCall | None = None  # set if it goes to a linked squad


class RpcClient:
    def __init__(self, session: Session) -> None:
        self.clock_offset = 0  # the hub's clock less ours, in milliseconds
        self.check: Callable[[Action[Any]], None] = lambda _: None  # sees every call first, and may refuse it
        self._clock_known = False
        self._offsets_afar: dict[str, int] = {}  # the same for linked squads' hubs
        self._session = session
        self._loop = asyncio.get_running_loop()
        self._pending: dict[int, Pending] = {}
        self._later: WeakValueDictionary[int, asyncio.Future[Reply]] = WeakValueDictionary()
        self._unsent: defaultdict[tuple[str, str | None], list[bytes]] = defaultdict(list)
        self._ticker: asyncio.TimerHandle | None = None
        replies = subjects.reply(session.me.member_id, session.author.session, subjects.ANY)
        session.connection.subscribe(replies, self._on_reply)
        session.connection.on_reconnect.add(self._resend_all)
        session.directory.on_change.add(self._on_squad_change)

    def start(
        self,
        action: Action[Any],
        *,
        request_id: str | None = None,
        mode: Mode = "now",
        cause: str | None = None,
        trace: str | None = None,
        attachments: tuple[Attachment, ...] = (),
        tidying: bool = False,
    ) -> Pending:
        self.check(action)
        self._session.directory.require_understood()
        author, squad = self._session.author, self._session.directory.squad
        if remote := remote_call_for(action, squad, author.signer.address) if squad.links else None:
            action = remote.action
        n = author.next_number()
        request = f"{author.tag}-{n}" if request_id is None else request_id
        deadline = float("inf") if mode == "wait" else time.monotonic() + self._session.patience
        answer = self._loop.create_future()
        pending = Pending(
            n,
            action.service,
            request,
            Raw(encode(action)),
            mode,
            cause,
            trace,
            attachments,
            answer,
            deadline,
            tidying,
            time.time(),
            remote=remote,
        )
        self._send(pending)
        self._pending[n] = pending
        self._ticker = self._ticker or self._loop.call_later(_TICK_SECONDS, self._tick)
        return pending

    def second_answer(self, pending: Pending) -> "asyncio.Future[Reply]":
        """The hub sends it once and at most once, so whoever waits on this must also be ready to ask."""
        answer = self._later[pending.n] = self._loop.create_future()
        return answer

    async def finish(
        self, pending: Pending, wait: float | None = None, unwanted: Callable[[Reply], None] | None = None
    ) -> Reply:
        """After `wait` seconds a waiting call is decided as things stand. If the caller is cancelled, the call is
        withdrawn, and `unwanted` hears of it if it had already succeeded."""
        timer = None
        if pending.mode == "wait" and wait is not None and wait != float("inf"):
            timer = self._loop.call_later(wait, self._change_mode, pending, "now")
        try:
            return await pending.answer
        except asyncio.CancelledError:
            self._abandon(pending, unwanted)
            raise
        finally:
            if timer is not None:
                timer.cancel()

    async def call(self, action: Action[Result], *, wait: float = 0, **options: Any) -> Result:
        pending = self.start(action, mode="wait" if wait > 0 else "now", **options)
        return result_of(action, await self.finish(pending, wait))

    def granted_at(self, pending: Pending) -> float:
        """When the hub answered, by our wall clock. An answer can sit unread while this process is frozen."""
        return min(time.time(), max(pending.sent_at, (pending.answered_at - self.clock_offset) / 1000))

    async def close(self) -> None:
        """Gives withdrawals a moment to arrive, so that no work is granted to an agent that has gone."""
        for _ in ("withdraw", "release"):
            if answers := [pending.answer for pending in self._pending.values() if pending.tidying]:
                await asyncio.wait(answers, timeout=1)
        if self._ticker is not None:
            self._ticker.cancel()
        for pending in list(self._pending.values()):
            self._fail(pending, Unreachable("closed", "The connection was closed before an answer came."))

    def _abandon(self, pending: Pending, unwanted: Callable[[Reply], None] | None) -> None:
        if unwanted is None:
            self._pending.pop(pending.n, None)
            return

        def on_answer(answer: "asyncio.Future[Reply]") -> None:
            if not answer.cancelled() and answer.exception() is None and answer.result().code is None:
                unwanted(answer.result())

        if pending.answer.cancelled():
            pending.answer = self._loop.create_future()
            self._pending[pending.n] = pending
            pending.tidying = True
            self._change_mode(pending, "withdraw")
        pending.answer.add_done_callback(on_answer)

    def _change_mode(self, pending: Pending, mode: Mode) -> None:
        pending.mode, pending.tries = mode, 0
        pending.deadline = time.monotonic() + self._session.patience
        self._send(pending)

    def _send(self, pending: Pending) -> None:
        afar = pending.remote.link.squad if pending.remote else None
        offset = self.clock_offset if afar is None else self._offsets_afar.get(afar, self.clock_offset)
        call = Call(SCHEMA, pending.request, now_ms() + offset + LIFETIME_MS, pending.action, pending.mode)
        item = encode_item(Item(pending.n, call, pending.cause, pending.trace, pending.attachments), CALL_ITEM)
        delay = _RESEND_WAITING_SECONDS if pending.mode == "wait" else _RESEND_SECONDS * 2 ** min(pending.tries, 2)
        upload = len(item) / SLOWEST_BYTES_PER_SECOND
        pending.resend_at = time.monotonic() + delay + upload
        pending.deadline += 0 if pending.tries else upload
        pending.tries += 1
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent[pending.service, afar].append(item)

    def _flush(self) -> None:
        session = self._session
        for (service, afar), items in self._unsent.items():
            subject = subjects.call(service, session.me.role, session.me.member_id)
            subject = subject if afar is None else subjects.across(afar, subject)
            for wire in session.author.seal_all(subject, items):
                session.connection.publish(subject, wire)
        self._unsent.clear()

    def _on_reply(self, received: Received) -> None:
        try:
            frame, signer = self._session.trust.open(received.data, received.subject.decode(), REPLY_FRAME)
        except Refused as refusal:
            self._session.trust.refused[refusal.code] += 1
            return
        if signer.address != HUB:
            if signer.role == "hub":
                self._on_reply_from_afar(frame)
            return
        self._set_clock(frame.time)
        for item in frame.items:
            reply = item.body
            if reply.later:
                if (answer := self._later.pop(reply.n, None)) and not answer.done():
                    answer.set_result(reply)
            elif pending := self._pending.get(reply.n):
                if reply.code == "expired" and pending.tries < 5:
                    self.clock_offset = frame.time - now_ms()
                    self._send(pending)
                elif not pending.answer.done():
                    del self._pending[reply.n]
                    pending.answered_at = frame.time
                    pending.answer.set_result(reply)

    def _on_reply_from_afar(self, frame: Frame[Reply]) -> None:
        """A linked squad answers only what was put to it. `answered_at` stays 0: its clock is not ours."""
        for item in frame.items:
            pending = self._pending.get(item.body.n)
            if pending is None or pending.remote is None or pending.remote.link.squad != frame.squad:
                continue
            if item.body.code == "expired" and pending.tries < 5:
                self._offsets_afar[frame.squad] = frame.time - now_ms()
                self._send(pending)
            elif not pending.answer.done():
                del self._pending[pending.n]
                pending.answer.set_result(pending.remote.translate(item.body))

    def _set_clock(self, hub_time: int) -> None:
        # A late reply makes the hub's clock look slow, so only the fastest is believed, until a call expires.
        offset = hub_time - now_ms()
        if not self._clock_known or offset > self.clock_offset:
            self.clock_offset, self._clock_known = offset, True

    def _on_squad_change(self, before: Squad) -> None:
        if (failure := self._session.directory.failure) is not None:
            for pending in list(self._pending.values()):
                self._fail(pending, failure)
        elif before.term != self._session.directory.squad.term:
            self._resend_all()

    def _resend_all(self) -> None:
        for pending in self._pending.values():
            pending.tries = 0
            self._send(pending)

    def _tick(self) -> None:
        now, connection = time.monotonic(), self._session.connection
        for pending in list(self._pending.values()):
            if connection.denied:
                self._fail(pending, connection.refusal())
            elif connection.is_receiving:  # the answer may be this message, or be behind it
                pending.deadline += _TICK_SECONDS
                pending.resend_at += _TICK_SECONDS
            elif now > pending.deadline:
                self._fail(pending, self._no_answer(pending))
            elif now > pending.resend_at:
                self._send(pending)
        self._ticker = self._loop.call_later(_TICK_SECONDS, self._tick) if self._pending else None

    def _no_answer(self, pending: Pending) -> Unreachable:
        connection = self._session.connection
        cause = connection.unreachable()
        if connection.up.is_set():
            silent = (
                f"The link to {pending.remote.link.name}" if pending.remote else f"The hub's {pending.service} service"
            )
            cause = Unreachable("no_answer", f"{silent} does not answer.")
        return Unreachable(
            cause.code,
            f"{cause.message} The outcome is unknown: to learn it, repeat this with request id {pending.request}.",
        )

    def _fail(self, pending: Pending, error: Exception) -> None:
        del self._pending[pending.n]
        if not pending.answer.done():
            pending.answer.set_exception(error)
            if pending.tidying:
                pending.answer.exception()


def result_of(action: Action[Result], reply: Reply) -> Result:
    if reply.code is not None:
        raise Refused(reply.code, reply.message)
    try:
        return cast(Result, msgspec.json.decode(reply.result, type=result_type(type(action))))
    except msgspec.ValidationError as error:
        message = f"The hub has carried this out, but its answer cannot be read ({error}). Upgrade squadbus here."
        raise Unreachable("client_too_old", message) from None
