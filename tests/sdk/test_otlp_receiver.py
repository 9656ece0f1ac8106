"""Telemetry, sent to a receiver that others wrote: Datadog's test agent, which takes OTLP over HTTP and gRPC."""

import asyncio
import fcntl
import os
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import httpx
import platformdirs
import pytest

from tests.federation.cluster import free_addresses
from tests.sdk.test_telemetry import WORK, python
from tests.squad import PATIENCE, Squad, eventually

pytestmark = pytest.mark.heavy

RECEIVER = "ddapm-test-agent==1.69.1"
HANDOFF = {"offer", "decide offer", "claim", "decide claim", "complete", "decide complete"}
METRICS = {
    *(f"messaging.client.{name}" for name in ("sent.messages", "consumed.messages", "operation.duration")),
    *(f"squadbus.{name}" for name in ("commands", "handoff.events", "handoffs.open", "lease.expiries")),
    "squadbus.round.duration",
}


def install(requirement):
    """A folder that holds it, made once in the user's cache."""
    folder = platformdirs.user_cache_path("squadbus-tests") / f"{requirement}-{sys.implementation.cache_tag}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            uv = Path(sys.executable).with_name("uv")
            subprocess.run([uv, "pip", "install", "-q", "-p", sys.executable, "-t", folder, requirement], check=True)
            (folder / "installed").touch()
    return folder


@pytest.fixture(scope="module")
def receiver():
    """Its address for each protocol. It has no key, so it forwards nothing."""
    own, http, grpc = (address.rpartition(":")[2] for address in free_addresses(3))
    ports = "--port", own, "--otlp-http-port", http, "--otlp-grpc-port", grpc
    program = "from ddapm_test_agent.agent import main; main()"
    command = [sys.executable, "-S", "-c", program, "--host", "127.0.0.1", "--disable-llmobs-data-forwarding", *ports]
    with subprocess.Popen(command, env={"PYTHONPATH": str(install(RECEIVER)), "LOG_LEVEL": "WARNING"}) as process:
        try:
            yield {"http/protobuf": f"http://127.0.0.1:{http}", "grpc": f"http://127.0.0.1:{grpc}"}
        finally:
            process.kill()


async def fetch(receiver, what):
    """None until it listens."""
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=PATIENCE) as http:
        with suppress(httpx.ConnectError):
            return (await http.get(f"{receiver['http/protobuf']}/test/session/{what}")).raise_for_status()
    return None


async def received(receiver, signal, items):
    exports = (await fetch(receiver, signal)).json()
    groups = [group for export in exports for group in export[f"resource_{items}"]]
    return [item for group in groups for scope in group[f"scope_{items}"] for item in scope[items]]


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
async def test_it_takes_our_traces_and_metrics(receiver, tmp_path, protocol):
    settings = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver[protocol],
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_EXPORTER_OTLP_TIMEOUT": "60",
        "OTEL_BSP_SCHEDULE_DELAY": "200",
        "OTEL_METRIC_EXPORT_INTERVAL": "1000",
    }
    if protocol == "grpc":
        exporter = f"opentelemetry-exporter-otlp-proto-grpc=={version('opentelemetry-sdk')}"
        settings["PYTHONPATH"] = str(install(exporter))

    async def has_all():
        traces = defaultdict(set)
        for span in await received(receiver, "traces", "spans"):
            traces[span["trace_id"]].add(span["name"])
        metrics = {metric["name"] for metric in await received(receiver, "metrics", "metrics")}
        return metrics >= METRICS and any(names >= HANDOFF for names in traces.values())

    await eventually(lambda: fetch(receiver, "clear"))
    squad = Squad(tmp_path)
    with mock.patch.dict(os.environ, settings):
        squad.up()
    try:
        assert (await asyncio.to_thread(python, squad.alice, WORK, **settings)).stderr == ""
        await eventually(has_all)
    finally:
        squad.down()
