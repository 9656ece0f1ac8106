"""An agent's spans and metrics. They hold names, ids and refusal codes, and never anyone's words."""

import asyncio
import time
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any
from weakref import WeakSet

import msgspec
from cachetools import FIFOCache
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.trace import SpanKind

from squadbus.bus import otel
from squadbus.bus.rpc.calls import Action, Reply
from squadbus.bus.rpc.client import Pending, RpcClient
from squadbus.bus.session import Session
from squadbus.bus.wire.mail import Letter
from squadbus.control.handoff_actions import Claim, Offer, Renew

_SERVICE = "squadbus"
_MOST_REMEMBERED = 10_000


class _Instruments:
    def __init__(self) -> None:
        meter = otel.meter(_SERVICE)
        self.agents: WeakSet[Tracing] = WeakSet()
        self.sent = meter.create_counter(
            "messaging.client.sent.messages", "{message}", "Mail that this agent tried to send"
        )
        self.consumed = meter.create_counter(
            "messaging.client.consumed.messages", "{message}", "Mail that this agent was shown"
        )
        self.duration = meter.create_histogram(
            "messaging.client.operation.duration",
            "s",
            "How long a send or a call to the hub took",
            explicit_bucket_boundaries_advisory=otel.SECONDS,
        )
        meter.create_observable_gauge(
            "squadbus.mail.unread", [self._unread], "{message}", "Unread mail that an open mailbox has fetched"
        )

    def _unread(self, _: CallbackOptions) -> Iterable[Observation]:
        for agent in list(self.agents):
            if (count := agent.count_unread()) is not None:
                yield Observation(count, {"messaging.client.id": agent.name})


_instruments = cache(_Instruments)


class _About(msgspec.Struct):
    """What the answer to an offer or a claim says of its handoff."""

    id: str
    trace: str | None = None


class Tracing:
    def __init__(self, session: Session) -> None:
        self.name = session.me.address
        self.count_unread: Callable[[], int | None] = lambda: None
        self._session = session
        self._tracer, self._instruments = otel.tracer(_SERVICE), _instruments()
        self._traces = FIFOCache[str, str | None](_MOST_REMEMBERED)  # of the messages and handoffs that it has had
        self._instruments.agents.add(self)

    def caller(self) -> RpcClient:
        return _TracedCaller(self._session, self)

    def sending(
        self, id: str, to: str, options: dict[str, Any], put: Callable[[dict[str, Any]], "asyncio.Future[int]"]
    ) -> "asyncio.Future[int]":
        """`put` queues the message with the options that it is given."""
        started = time.time_ns()
        facts = {"messaging.operation.type": "send", "messaging.destination.name": to, "messaging.message.id": id}
        span = self._start("send", SpanKind.PRODUCER, self._parent(options), facts, started, to)
        stored = put(options | {"trace": otel.traceparent(span) or options.get("trace")})

        def on_stored(_: object) -> None:
            self._instruments.sent.add(1, self._measure("send", started, code := _failure(stored)))
            otel.end(span, code)

        stored.add_done_callback(on_stored)
        return stored

    def received(self, letter: Letter) -> None:
        if letter.id in self._traces:
            return
        to, notice = letter.lane if letter.lane.startswith("#") else self.name, letter.item.body.notice
        facts = {"messaging.operation.type": "process", "messaging.destination.name": to}
        facts |= {"messaging.message.id": letter.id, "squadbus.sender": letter.signer.address}
        parent = letter.item.trace or (self._traces.get(notice.about) if notice else None)
        span = self._start("process", SpanKind.CONSUMER, otel.context_of(parent), facts, time.time_ns(), to)
        span.end()
        self._traces[letter.id] = otel.traceparent(span) or parent
        self._instruments.consumed.add(1, otel.SYSTEM | {"messaging.operation.name": "process"})

    def calling(
        self, action: Action[Any], options: dict[str, Any], start: Callable[[dict[str, Any]], Pending]
    ) -> Pending:
        name, started = str(action.__struct_config__.tag), time.time_ns()
        # A claim joins its handoff's trace, which only the answer names. Renewals are only counted.
        span = None
        if not isinstance(action, Claim | Renew):
            span = self._start(name, SpanKind.CLIENT, self._parent(options, getattr(action, "id", None)), {}, started)
            options = options | {"trace": otel.traceparent(span) or options.get("trace")}
        pending = start(options)

        def on_answer(answer: "asyncio.Future[Reply]") -> None:
            code, ending = _failure(answer) or answer.result().code, span
            self._measure(name, started, code)
            if code is None and isinstance(action, Offer | Claim):
                handoff = msgspec.json.decode(answer.result().result, type=_About)
                # The time that a claim waited for work is no part of that work's trace.
                begun = time.time_ns() if options.get("mode") == "wait" else started
                ending = span or self._start(name, SpanKind.CLIENT, otel.context_of(handoff.trace), {}, begun)
                ending.set_attribute("squadbus.handoff.id", handoff.id)
                self._traces[handoff.id] = otel.traceparent(ending) or handoff.trace
            if ending is not None:
                otel.end(ending, code)

        pending.answer.add_done_callback(on_answer)
        return pending

    def _parent(self, options: dict[str, Any], handoff_id: str | None = None) -> Context | None:
        """None stands for the application's current span."""
        if known := options.get("trace") or self._traces.get(handoff_id or ""):
            return otel.context_of(known)
        if trace.get_current_span().get_span_context().is_valid:
            return None
        return otel.context_of(self._traces.get(options.get("cause") or ""))

    def _start(
        self, operation: str, kind: SpanKind, parent: Context | None, facts: dict[str, str], at: int, to: str = ""
    ) -> trace.Span:
        attributes = otel.SYSTEM | {"messaging.operation.name": operation, "messaging.client.id": self.name} | facts
        return self._tracer.start_span(f"{operation} {to}".strip(), parent, kind, attributes, start_time=at)

    def _measure(self, operation: str, started: int, code: str | None) -> dict[str, str]:
        attributes = otel.SYSTEM | {"messaging.operation.name": operation} | ({"error.type": code} if code else {})
        self._instruments.duration.record(max(0, time.time_ns() - started) / 1e9, attributes)
        return attributes


class _TracedCaller(RpcClient):
    def __init__(self, session: Session, tracing: Tracing) -> None:
        super().__init__(session)
        self._tracing = tracing

    def start(self, action: Action[Any], **options: Any) -> Pending:
        start = super().start
        return self._tracing.calling(action, options, lambda options: start(action, **options))


def _failure(future: "asyncio.Future[Any]") -> str | None:
    if future.cancelled():
        return "cancelled"
    return None if (error := future.exception()) is None else getattr(error, "code", type(error).__name__)
