"""The controller's spans and metrics. They hold names, ids and refusal codes, and never anyone's words."""

import time
from collections.abc import Iterable
from functools import cache

import msgspec
from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.trace import SpanKind

from squadbus.bus import otel
from squadbus.bus.wire.frames import Trust
from squadbus.control.core.engine import Round, receipt_key
from squadbus.control.core.queues import ANY_BATCH
from squadbus.control.core.state import State
from squadbus.control.inputs import Lapse
from squadbus.control.ledger import Entry, Receipt
from squadbus.control.lifecycle import OPEN_STATES
from squadbus.control.rows import Handoff

_SERVICE = "squadbus-controller"


class _Input(msgspec.Struct):
    action: str


class Tracing:
    """One for the process, since instruments outlive a controller's term."""

    def __init__(self) -> None:
        self.serving: tuple[State, Trust] | None = None
        self._tracer, meter = otel.tracer(_SERVICE), otel.meter(_SERVICE)
        self._commands = meter.create_counter("squadbus.commands", "{command}", "Commands that the controller decided")
        self._events = meter.create_counter("squadbus.handoff.events", "{event}", "Changes to handoffs")
        self._expiries = meter.create_counter("squadbus.lease.expiries", "{lease}", "Claims lost to a lapsed lease")
        self._duration = meter.create_histogram(
            "squadbus.round.duration",
            "s",
            "How long it took to decide and store one ledger record",
            explicit_bucket_boundaries_advisory=otel.SECONDS,
        )
        self._expiries.add(0)  # so that an alert on its rate sees the first one
        meter.create_observable_gauge(
            "squadbus.handoffs.open", [self._backlog], "{handoff}", "Handoffs that are neither done nor cancelled"
        )
        meter.create_observable_counter(
            "squadbus.frames.refused", [self._refused_frames], "{frame}", "Forged, malformed or expired frames"
        )

    def observe(self, state: State, round: Round, started: int) -> None:
        """Call it once the round's record is stored. `started` is in nanoseconds."""
        self._duration.record(max(0, time.time_ns() - started) / 1e9)
        requests = {receipt_key(request): request for request, _ in round.replies}
        for asked, reply in round.replies:
            if reply.code is not None and not (reply.record or reply.replayed):  # refused without a record
                name = str(asked.action.__struct_config__.tag)
                self._commands.add(1, {"squadbus.action": name, "error.type": reply.code})
                refused = Entry(asked.signer.address, Receipt("", code=reply.code))
                self._trace(state, refused, name, asked.item.trace, started)
        for entry in round.entries:
            if (request := requests.get(entry.key or "")) is not None:
                name, caller = str(request.action.__struct_config__.tag), request.item.trace
                refusal = {"error.type": entry.receipt.code} if entry.receipt.code else {}
                self._commands.add(1, {"squadbus.action": name} | refusal)
            else:
                name, caller = msgspec.json.decode(entry.input, type=_Input).action, None
                if name == Lapse.__struct_config__.tag and entry.events:
                    self._expiries.add(1)
            self._trace(state, entry, name, caller, started)

    def _trace(self, state: State, entry: Entry, name: str, caller: str | None, started: int) -> None:
        """One span in the trace of each handoff that changed; or, if none did, in the caller's."""
        changes: dict[str, list[str]] = {}
        for event in entry.events:
            if event.table == Handoff.table:
                changes.setdefault(event.key, []).append(event.kind)
                self._events.add(1, {"squadbus.event": event.kind})
        facts = otel.SYSTEM | {"messaging.operation.name": name, "squadbus.sender": entry.by}
        if not changes and caller is not None:
            span = self._tracer.start_span(
                f"decide {name}", otel.context_of(caller), SpanKind.SERVER, facts, start_time=started
            )
            otel.end(span, entry.receipt.code)
        for handoff_id, kinds in changes.items():
            handoff = state.get(Handoff, handoff_id)
            parent = (handoff and handoff.trace) or caller
            if caller is not None and parent is not None and _trace_id(caller) == _trace_id(parent):
                parent = caller
            links = otel.links_to(caller) if caller != parent else []
            span = self._tracer.start_span(
                f"decide {name}", otel.context_of(parent), SpanKind.SERVER, facts, links, started
            )
            span.set_attributes({"squadbus.handoff.id": handoff_id, "squadbus.events": kinds})
            span.end()

    def _backlog(self, _: CallbackOptions) -> Iterable[Observation]:
        if (serving := self.serving) is not None:
            counts: dict[str, int] = serving[0].open_counts.get(ANY_BATCH) or {}
            yield from (Observation(counts.get(state, 0), {"squadbus.state": state}) for state in OPEN_STATES)

    def _refused_frames(self, _: CallbackOptions) -> Iterable[Observation]:
        if (serving := self.serving) is not None:
            yield from (Observation(count, {"error.type": code}) for code, count in dict(serving[1].refused).items())


tracing = cache(Tracing)


def _trace_id(traceparent: str) -> list[str]:
    return traceparent.split("-")[1:2]
