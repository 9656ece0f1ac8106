"""This process's tracer and meter, and trace context as items carry it. Import it only if `telemetry.is_on()`."""

import logging
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import SERVICE_INSTANCE_ID, SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from squadbus.base.telemetry import Signal, is_exported, setting
from squadbus.identity.keys import random_token

log = logging.getLogger(__name__)

SYSTEM = {"messaging.system": "squadbus"}
SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)

_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_EXPORT_SECONDS = 1  # a command waits this long at its end for a collector that is down
_W3C = TraceContextTextMapPropagator()


@cache
def tracer(service: str) -> trace.Tracer:
    """An application's own provider is used if it has one. Ours is never made the global one."""
    provider = trace.get_tracer_provider()
    if not isinstance(provider, TracerProvider) and (exporter := _exporter("TRACES")):
        provider = TracerProvider(resource=_resource(service))
        provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider.get_tracer("squadbus")


@cache
def meter(service: str) -> metrics.Meter:
    provider = metrics.get_meter_provider()
    if not isinstance(provider, MeterProvider) and (exporter := _exporter("METRICS")):
        provider = MeterProvider([PeriodicExportingMetricReader(exporter)], _resource(service))
    return provider.get_meter("squadbus")


def traceparent(span: trace.Span) -> str | None:
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, trace.set_span_in_context(span))
    return carrier.get("traceparent")


def context_of(traceparent: str | None) -> Context:
    """Empty if a peer sent nonsense."""
    return _W3C.extract({"traceparent": traceparent or ""})


def links_to(traceparent: str | None) -> list[trace.Link]:
    linked = trace.get_current_span(context_of(traceparent)).get_span_context()
    return [trace.Link(linked)] if linked.is_valid else []


def end(span: trace.Span, code: str | None) -> None:
    """Only a refusal's code is recorded: its message may quote people."""
    if code is not None:
        span.set_attribute("error.type", code)
        span.set_status(trace.StatusCode.ERROR)
    span.end()


@cache
def _resource(service: str) -> Resource:
    ours = Resource.create({SERVICE_NAME: service, SERVICE_INSTANCE_ID: random_token()})
    return ours.merge(OTELResourceDetector().detect())


def _exporter(signal: Signal) -> Any:
    if not is_exported(signal):
        return None
    protocol = setting(signal, "PROTOCOL") or "http/protobuf"
    for entry in entry_points(group=f"opentelemetry_{signal.lower()}_exporter", name=_EXPORTERS.get(protocol, "")):
        return entry.load()(timeout=None if setting(signal, "TIMEOUT") else _EXPORT_SECONDS)
    log.warning("No %s are exported: there is no OTLP exporter for %s installed", signal.lower(), protocol)
    return None
