"""`squadbus mcp`, with the official client and with raw lines."""

import asyncio
import json

import pytest
from mcp import Client, StdioServerParameters
from mcp_types import version

from squadbus.adapters.tools import definitions, stdio
from tests.adapters.model import model_of
from tests.squad import SQUADBUS, unique, unread


def server(member, name):
    return StdioServerParameters(command=SQUADBUS, args=["mcp", "--as", name], env=member.env)


def test_it_speaks_every_revision_that_the_official_sdk_does():
    assert stdio.HANDSHAKE_VERSIONS == version.HANDSHAKE_PROTOCOL_VERSIONS
    assert stdio.STATELESS_VERSIONS == version.MODERN_PROTOCOL_VERSIONS


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_any_mcp_client_can_use_it(squad, mode):
    name = unique("client")
    async with squad.alice.connect(unique("peer")) as peer:
        async with Client(server(squad.alice, name), mode=mode) as client:
            assert {tool.name for tool in (await client.list_tools()).tools} == set(definitions.TOOLS)
            result = await client.call_tool("send_mail", {"to": peer.name, "text": "Hi", "wait_for_previous": True})
            assert not result.is_error and result.structured_content is None
        assert [(message.sender, message.text) for message in await unread(peer)] == [(f"alice/{name}", "Hi")]


async def test_it_starts_with_the_hub_away_and_joins_when_it_is_back(own_squad):
    own_squad.down()
    async with Client(server(own_squad.alice, "early")) as client:
        assert (await client.list_tools()).tools
        own_squad.up()
        assert "alice/early" in (await client.call_tool("status", {})).content[0].text


def test_bad_lines_get_errors_and_the_server_goes_on(squad):
    lines = [
        "{",
        "[]",
        '{"id":1,"method":7}',
        '{"id":2,"method":"nothing"}',
        "x" * 9_000_000,
        '{"id":3,"method":"ping"}',
    ]
    done = squad.alice.run("mcp", "--as", unique("client"), input="\n".join(lines))
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    codes = [(answer["id"], answer["error"]["code"]) for answer in answers[:4]]
    assert codes == [(None, -32700), (None, -32600), (1, -32600), (2, -32601)]
    assert answers[-1] == {"jsonrpc": "2.0", "id": 3, "result": {}}


async def test_a_second_server_of_one_name_is_refused(squad):
    async with model_of(squad.alice) as model:
        arguments = "mcp", "--as", model.name.partition("/")[2]
        pipes = {"stdin": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
        second = await asyncio.create_subprocess_exec(SQUADBUS, *arguments, env=squad.alice.env, **pipes)
        assert model.name.encode() in await second.stderr.read()
        assert await second.wait() == 1
