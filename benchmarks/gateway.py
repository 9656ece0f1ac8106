"""A durable A2A task, from sending to its result, through `squadbus a2a serve` and on a2a-sdk's own SQLite store.

One client, the SDK's, calls both. The peer does its task inside the server; here the task is a signed handoff to a
worker in another process, of another member. The target is twice the peer's speed.
Usage: python -m benchmarks.gateway
"""

import os
import statistics
import sys
import time
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

os.environ.setdefault("BENCH_SECS", "2")
os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"

import httpx
import uvloop
from a2a import types
from a2a.client import ClientConfig, ClientFactory
from a2a.helpers import get_artifact_text, get_message_text, new_text_message

from benchmarks import peers
from benchmarks.measure import HOST, PAYLOAD, WIDE, figures_in, measure, sandbox, shared_port, wait_file
from tests.squad import SQUADBUS, Squad

TURNS, TURN_SECONDS = 10, 1
WORKER = """
import asyncio, pathlib, sys, uvloop, squadbus

async def work(agent):
    while True:
        claim = await agent.claim(wait=3600)
        await claim.complete(claim.text)

async def main():
    async with squadbus.connect("echo", home=sys.argv[1]) as agent:
        pathlib.Path("ready").touch()
        await asyncio.gather(*(work(agent) for _ in range(int(sys.argv[2]))))

uvloop.run(main())
"""


def start_gateway(squad, spawn):
    bob, port = uvloop.run(squad.member("bob")), shared_port("GATEWAY_PORT")
    spawn(sys.executable, "-c", WORKER, bob.home, WIDE)
    wait_file(squad.path / "ready")
    [made] = squad.alice.json("gateway", "token", "add", "caller", "--for", "a2a")
    home = f"SQUADBUS_HOME={squad.alice.home}"
    spawn("env", home, SQUADBUS, "a2a", "serve", "bob/echo", "--listen", f"{HOST}:{port}", port=port)
    url = f"http://{HOST}:{port}/agents/bob/echo"
    return caller(url, lambda task: get_artifact_text(task.artifacts[0]), Authorization=f"Bearer {made['token']}")


def start_peer(spawn):
    port = shared_port()
    command, variables = peers.command("a2a", "serve", "sqlite")
    spawn("env", f"PYTHONPATH={variables['PYTHONPATH']}", *command, port=port)
    return caller(f"http://{HOST}:{port}/", lambda task: get_message_text(task.status.message))


def caller(url, result_of, **headers):
    """A function that sends one task and gives its result. Each task in flight has a connection of its own."""
    interface = types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")

    def client():
        http = httpx.AsyncClient(headers=headers, timeout=60, trust_env=False, verify=False)  # skips loading CAs
        factory = ClientFactory(ClientConfig(httpx_client=http, streaming=False))
        return factory.create(types.AgentCard(supported_interfaces=[interface]))

    free = [client() for _ in range(WIDE)]

    async def task():
        client = free.pop()
        request = types.SendMessageRequest(message=new_text_message(PAYLOAD, role=types.Role.ROLE_USER))
        [response] = [response async for response in client.send_message(request)]
        free.append(client)
        return result_of(response.task)

    return task


async def median_ms(task):
    latencies, ends = [], time.perf_counter() + TURN_SECONDS
    while (started := time.perf_counter()) < ends:
        assert await task() == PAYLOAD
        latencies.append(time.perf_counter() - started)
    return statistics.median(latencies) * 1000


async def per_second(task):
    with redirect_stdout(StringIO()) as printed:
        await measure(task, "", [], widths=[WIDE])
    return figures_in(printed.getvalue())[str(WIDE)]["per_second"]


async def compare(ours, theirs):
    # They take turns, after one to warm up, because a machine's speed drifts by more than the margin.
    _, *turns = [(await median_ms(ours), await median_ms(theirs)) for _ in range(1 + TURNS)]
    our_ms, their_ms = map(statistics.median, zip(*turns, strict=True))
    our_rate, their_rate = await per_second(ours), await per_second(theirs)
    print(f"{'':<22}{'one at a time, p50':>20}{'64 in flight':>16}")
    print(f"{'squadbus a2a serve':<22}{our_ms:>17.2f} ms{our_rate:>14,.0f}/s")
    print(f"{'a2a-sdk on SQLite':<22}{their_ms:>17.2f} ms{their_rate:>14,.0f}/s")
    print(f"{'times as fast':<22}{their_ms / our_ms:>20.2f}{our_rate / their_rate:>16.1f}")
    print(f"{'in each turn':<22}", *(f"{theirs / ours:.1f}" for ours, theirs in turns))


def main():
    with sandbox() as (folder, spawn), Squad(Path(folder)) as squad:
        uvloop.run(compare(start_gateway(squad, spawn), start_peer(spawn)))


if __name__ == "__main__":
    main()
