"""A durable A2A task, from sending to its result, through `squadbus a2a serve` and on a2a-sdk's own SQLite store.

Both are called by the SDK's client in the same way. The peer does its task inside the server; here the task is a signed
handoff to a worker in another process, of another member. The target is twice the peer's speed.
Usage: python -m benchmarks.gateway
"""

import json
import os
import subprocess
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

os.environ.setdefault("BENCH_SECS", "2")
os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"

import httpx
import uvloop
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.helpers import get_artifact_text, new_text_message

from benchmarks import peers
from benchmarks.measure import HOST, PAYLOAD, WIDE, measure, sandbox, shared_port, wait_file
from tests.squad import SQUADBUS, Squad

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


async def drive(url, token):
    def http():
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.AsyncClient(headers=headers, timeout=60, trust_env=False, verify=False)  # skips loading CAs

    card = await A2ACardResolver(http(), url).get_agent_card()
    free = [ClientFactory(ClientConfig(httpx_client=http(), streaming=False)).create(card) for _ in range(WIDE)]

    async def task():
        client = free.pop()
        request = types.SendMessageRequest(message=new_text_message(PAYLOAD, role=types.Role.ROLE_USER))
        [response] = [response async for response in client.send_message(request)]
        free.append(client)
        return get_artifact_text(response.task.artifacts[0])

    await measure(task, "squadbus a2a serve", ["squadbus", "a2a-sdk"])


def gateway():
    with sandbox() as (folder, spawn), Squad(Path(folder)) as squad, redirect_stdout(StringIO()) as printed:
        bob, port = uvloop.run(squad.member("bob")), shared_port("GATEWAY_PORT")
        spawn(sys.executable, "-c", WORKER, bob.home, WIDE)
        wait_file(f"{folder}/ready")
        [made] = squad.alice.json("gateway", "token", "add", "caller", "--for", "a2a")
        home = f"SQUADBUS_HOME={squad.alice.home}"
        spawn("env", home, SQUADBUS, "a2a", "serve", "bob/echo", "--listen", f"{HOST}:{port}", port=port)
        uvloop.run(drive(f"http://{HOST}:{port}/agents/bob/echo", made["token"]))
    return json.loads(printed.getvalue())


def peer(store):
    command, variables = peers.command("a2a", store)
    done = subprocess.run(command, env=variables, cwd=peers.ROOT, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def main():
    ours, theirs = gateway(), peer("sqlite")
    print(f"{'':<22}{'one at a time, p50':>20}{'64 in flight':>16}")
    for figures in (ours, theirs):
        print(f"{figures['name']:<22}{figures['1']['p50_ms']:>17.2f} ms{figures['64']['per_second']:>14,.0f}/s")
    latency, rate = theirs["1"]["p50_ms"] / ours["1"]["p50_ms"], ours["64"]["per_second"] / theirs["64"]["per_second"]
    print(f"{'times as fast':<22}{latency:>20.1f}{rate:>16.1f}")


if __name__ == "__main__":
    main()
