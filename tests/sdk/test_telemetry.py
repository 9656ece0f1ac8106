import asyncio
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from squadbus.base.telemetry import is_exported
from tests.federation.cluster import free_addresses
from tests.squad import Squad, eventually, unique

WORK = """
import asyncio, squadbus

async def main():
    async with squadbus.connect("planner", patience=60) as planner, squadbus.connect("coder", patience=60) as coder:
        await planner.send("coder", "SECRET question", data="SECRET")
        async for message in coder.inbox():
            await message.reply("SECRET answer")
            break
        await planner.send("coder", "A peer's trace may be nonsense", trace="nonsense")
        waiting = asyncio.create_task(coder.claim(wait=60))
        await coder.status()
        handoff = await planner.offer("SECRET title", "SECRET text")
        claim = await waiting
        await coder.send("planner", "SECRET progress", cause=claim.id)
        await claim.complete("SECRET result")
        try:
            await coder.claim(handoff.id)
        except squadbus.Refused:
            pass
        dropped = await planner.offer("SECRET dropped", lease=0.2)
        (await coder.claim(dropped.id)).abandon()
        await dropped.outcome()

asyncio.run(main())
"""


class Receiver(ThreadingHTTPServer):
    """OTLP over HTTP, decoded with the protocol's own definitions."""

    def __init__(self):
        self.bodies = {"/v1/traces": [], "/v1/metrics": []}
        super().__init__(("127.0.0.1", 0), _Export)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def spans(self):
        requests = map(ExportTraceServiceRequest.FromString, self.bodies["/v1/traces"])
        groups = (group for request in requests for group in request.resource_spans)
        return [span for group in groups for scope in group.scope_spans for span in scope.spans]

    def values(self, name, **wanted):
        """Each exported value of a metric whose attributes have these values, with _ for the dots in their names."""
        requests = map(ExportMetricsServiceRequest.FromString, self.bodies["/v1/metrics"])
        scopes = (scope for request in requests for group in request.resource_metrics for scope in group.scope_metrics)
        return [
            point.count if metric.HasField("histogram") else point.as_int
            for scope in scopes
            for metric in scope.metrics
            if metric.name == name
            for point in getattr(metric, metric.WhichOneof("data")).data_points
            if wanted.items() <= attributes(point).items()
        ]


class _Export(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies[self.path].append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def attributes(holder):
    return {pair.key.replace(".", "_"): pair.value.string_value for pair in holder.attributes}


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def python(member, code, **env):
    done = subprocess.run([sys.executable, "-c", code], env=member.env | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


async def test_one_trace_follows_a_handoff_and_holds_no_words(receiver, tmp_path):
    settings = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
        "OTEL_EXPORTER_OTLP_TIMEOUT": "60",
        "OTEL_BSP_SCHEDULE_DELAY": "50",
        "OTEL_METRIC_EXPORT_INTERVAL": "100",
    }
    squad = Squad(tmp_path)
    with mock.patch.dict(os.environ, settings):
        squad.up()
    try:
        await asyncio.to_thread(python, squad.alice, WORK, **settings)
        await eventually(lambda: any(span.name == "decide lapse" for span in receiver.spans()))
        await eventually(lambda: 1 in receiver.values("squadbus.lease.expiries"))
        await eventually(lambda: 1 in receiver.values("squadbus.handoffs.open", squadbus_state="orphaned"))
    finally:
        squad.down()

    spans = sorted(receiver.spans(), key=lambda span: span.start_time_unix_nano)

    def trace_of(name, index=0):
        root = [span for span in spans if span.name == name][index]
        members = [span for span in spans if span.trace_id == root.trace_id]
        assert {span.parent_span_id for span in members} <= {b"", *(span.span_id for span in members)}
        return {span.name for span in members}

    taken = {"offer", "decide offer", "claim", "decide claim"}
    assert trace_of("offer") == taken | {"send alice/planner", "complete", "decide complete"}
    assert trace_of("offer", 1) >= taken | {"decide lapse"}
    assert trace_of("send alice/coder") == {"send alice/coder", "process alice/coder", "send alice/planner"}
    offer, claim = (next(span for span in spans if span.name == name) for name in ("offer", "claim"))
    assert claim.start_time_unix_nano >= offer.start_time_unix_nano
    exported = map(ExportMetricsServiceRequest.FromString, receiver.bodies["/v1/metrics"])
    scopes = [scope for request in exported for group in request.resource_metrics for scope in group.scope_metrics]
    assert all(metric.description for scope in scopes for metric in scope.metrics)
    assert {attributes(span)["messaging_system"] for span in spans} == {"squadbus"}

    assert max(receiver.values("messaging.client.sent.messages")) == 4
    assert max(receiver.values("messaging.client.consumed.messages")) == 1
    assert max(receiver.values("messaging.client.operation.duration", messaging_operation_name="offer")) == 2
    assert max(receiver.values("squadbus.commands", squadbus_action="claim", error_type="wrong_state")) == 1
    assert not any(b"SECRET" in body for bodies in receiver.bodies.values() for body in bodies)


def test_an_application_that_traces_gets_our_spans_under_its_own(squad, receiver):
    code = """
import asyncio, squadbus
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))

async def main():
    async with squadbus.connect() as alice:
        with trace.get_tracer("app").start_as_current_span("deploy"):
            await alice.send("#traced", "Deploying")

asyncio.run(main())
"""
    python(squad.alice, code, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{receiver.url}/v1/traces")
    spans = {span.name: span for span in receiver.spans()}
    assert spans["send #traced"].parent_span_id == spans["deploy"].span_id
    assert receiver.bodies["/v1/metrics"] == []


def test_an_application_that_measures_sees_the_unread_mail(squad):
    code = f"""
import asyncio, squadbus
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))

async def main():
    async with squadbus.connect("{unique("behind")}", patience=60) as agent:
        await asyncio.gather(agent.send(agent.name, "One"), agent.send(agent.name, "Two"))
        await (await agent.mailbox()).catch_up()
        for metric in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics:
            if metric.name == "squadbus.mail.unread":
                print([point.value for point in metric.data.data_points])

asyncio.run(main())
"""
    assert python(squad.alice, code, OTEL_METRICS_EXPORTER="otlp").stdout == "[2]\n"


def test_off_imports_nothing(squad):
    code = """
import sys, squadbus.blocking
with squadbus.blocking.connect() as alice:
    alice.send("#untraced", "Hello")
    alice.status()
print([name for name in sys.modules if name in ("opentelemetry", "squadbus.bus.otel", "squadbus.sdk.tracing")])
"""
    assert python(squad.alice, code).stdout == "[]\n"


def test_a_collector_that_is_down_stops_nothing(squad):
    env = squad.alice.env | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{free_addresses(1)[0]}"}
    assert squad.alice.run("send", "#untraced", "Hello", env=env).returncode == 0


@pytest.mark.parametrize(
    ("settings", "traces", "metrics"),
    [
        ({}, False, False),
        ({"OTEL_SERVICE_NAME": "app", "OTEL_EXPORTER_OTLP_ENDPOINT": ""}, False, False),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "url"}, True, True),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "url", "OTEL_SDK_DISABLED": "TRUE"}, False, False),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "url", "OTEL_METRICS_EXPORTER": "none"}, True, False),
        ({"OTEL_METRICS_EXPORTER": "console, otlp", "OTEL_TRACES_EXPORTER": "console"}, False, True),
    ],
)
def test_the_standard_settings_switch_each_signal(settings, traces, metrics):
    with mock.patch.dict(os.environ, settings, clear=True):
        assert (is_exported("TRACES"), is_exported("METRICS")) == (traces, metrics)
