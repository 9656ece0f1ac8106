"""The gateways against the official JavaScript SDKs: A2A 1.3 and 0.3 on both sides, and MCP's client."""

import asyncio
import json
import shutil
import subprocess
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

from tests.adapters.gateway.running import command, new_token
from tests.squad import PATIENCE, unique

pytestmark = pytest.mark.heavy
FREE_PORT = "--listen", "127.0.0.1:0"
BINARY = bytes(range(256))


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("javascript")
    shutil.copytree(Path(__file__).parent, folder, dirs_exist_ok=True)
    flags = "--no-audit", "--no-fund", "--no-package-lock", "--legacy-peer-deps", "--loglevel=error"
    subprocess.run(["npm", "install", *flags], cwd=folder, check=True)

    @asynccontextmanager
    async def run(*arguments):
        process = await asyncio.create_subprocess_exec("node", *arguments, cwd=folder, stdout=subprocess.PIPE)
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    return run


async def printed(process):
    output, _ = await asyncio.wait_for(process.communicate(), PATIENCE)
    assert process.returncode == 0
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize(("version", "transport"), [("1", "JSONRPC"), ("1", "HTTP+JSON"), ("0", "JSONRPC")])
async def test_its_client_streams_tasks_by_either_spelling_of_the_url(squad, node, version, transport):
    _, token = new_token(squad.alice, "a2a")
    async with (
        squad.alice.connect(unique("worker")) as worker,
        command(squad.alice, "a2a", "serve", worker.name, *FREE_PORT) as (_, served),
    ):
        for url, ending in ((served["url"], "completed"), (served["url"].rstrip("/"), "input")):
            async with node("a2a_client.mjs", version, url, token, "Draw it", transport) as client:
                claim = await worker.claim(mine=True, wait=PATIENCE)
                assert claim.grant.trace.startswith("00-0af7651916cd43dd8448eb211c80319c-")
                picture = await worker.attach(BINARY, "picture.png")
                await (claim.complete(attachments=[picture]) if ending == "completed" else claim.block("How large?"))
                events = await printed(client)
            assert ending in json.dumps(events[-1]).lower()
            assert version == "1" or events[-1]["final"] is True
            assert ("picture.png" in json.dumps(events)) == (ending == "completed")
            assert '"result"' not in json.dumps(events)


@pytest.mark.parametrize("transport", ["JSONRPC", "HTTP+JSON"])
@pytest.mark.parametrize("version", ["1", "0"])
async def test_its_server_is_attached_and_its_chunks_and_files_arrive_whole(squad, node, version, transport):
    async with node("a2a_server.mjs", version, transport) as server, squad.alice.connect(unique("planner")) as planner:
        url = (await server.stdout.readline()).decode().strip()
        async with command(squad.alice, "a2a", "attach", url, "--as", unique("greeter")) as (_, attached):
            offered = await planner.offer(
                "Greet", to=attached["name"], attachments=[await planner.attach(BINARY, "in")]
            )
            done = await offered.outcome(PATIENCE)
        assert (done.state, done.result) == ("done", "Hello world")
        [back] = done.result_attachments
        assert b"".join([chunk async for chunk in planner.read_attachment(back)]) == BINARY[::-1]


async def test_the_typescript_mcp_client_gets_in_by_oauth(squad, node):
    [made] = squad.alice.json("gateway", "token", "add", unique("hosted"), "--for", "mcp", "--oauth")
    async with (
        command(squad.alice, "gateway", "serve", *FREE_PORT) as (_, served),
        node("mcp_client.mjs", served["url"], made["code"]) as client,
    ):
        [status] = await printed(client)
    assert made["name"] in status["content"][0]["text"]
