"""Spans for the steps of a piece of work. While telemetry is off they do nothing, and import nothing."""

from collections.abc import Iterator
from contextlib import contextmanager

from squadbus.base import telemetry

Facts = dict[str, str | int | float | None]


@contextmanager
def step(name: str, parent: str | None = None, facts: Facts | None = None) -> Iterator[Facts]:
    """Under the traceparent `parent`, or the enclosing step. Add facts to what it yields, but nobody's words."""
    facts = dict(facts or {})
    if not telemetry.is_on():
        yield facts
        return
    from squadbus.bus import otel

    context, failure = otel.context_of(parent) if parent else None, None
    quiet = {"record_exception": False, "set_status_on_exception": False, "end_on_exit": False}
    with otel.tracer("squadbus").start_as_current_span(name, context, **quiet) as span:  # type: ignore[arg-type]
        try:
            yield facts
        except BaseException as error:
            failure = getattr(error, "code", type(error).__name__)
            raise
        finally:
            span.set_attributes({key: value for key, value in facts.items() if value is not None})
            otel.end(span, failure)
