"""`connect`, `doctor` and the MCP server, as a person and a vendor run them."""

import asyncio
import json
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from squadbus.vendors.catalog import VENDORS
from squadbus.vendors.records import load_records
from tests.adapters.stand_in import Device
from tests.squad import eventually

_FOLDER_VARIABLES = ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")


@pytest.fixture
async def run(squad, tmp_path):
    member = await squad.member()
    environment = {name: value for name, value in member.env.items() if name not in _FOLDER_VARIABLES}
    environment |= {"HOME": str(tmp_path), "PATH": f"{tmp_path}:{environment['PATH']}"}
    return lambda *arguments: member.run(*arguments, env=environment, cwd=tmp_path)


def test_an_unknown_vendor_is_pointed_to_the_mcp_server_and_an_untested_one_is_called_so(run):
    unknown = run("connect", "aider")
    assert (unknown.returncode, "squadbus mcp" in unknown.stderr) == (2, True)
    assert "untested" in run("connect", "cursor").stdout
    assert run("disconnect", "cursor").returncode == 0


@pytest.mark.parametrize("version", ["9.0.1", VENDORS["codex"].tested_version])
def test_doctor_names_a_version_that_was_not_tested(run, tmp_path, version):
    (tmp_path / "codex").write_text(f"#!/bin/sh\necho codex-cli {version}\n")
    (tmp_path / "codex").chmod(0o755)
    run("connect", "codex")
    said = run("doctor", "--json").stdout
    assert "Hooks need review" in said
    assert (f"Codex {version} is untested" in said) == (version == "9.0.1")


def test_the_mcp_server_lists_its_tools_with_no_hub_and_without_the_slow_imports(tmp_path):
    file = tmp_path / "squadbus.json"
    file.write_text(json.dumps({"vendor": "claude", "places": {"*": {"home": str(tmp_path / "none")}}}))
    requests = [{"id": 1, "method": "initialize"}, {"id": 2, "method": "tools/list"}]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-P", "-m", "squadbus.adapters.relay", file],
        input="".join(json.dumps({"jsonrpc": "2.0", **request}) + "\n" for request in requests),
        capture_output=True,
        text=True,
    )
    tools = json.loads(done.stdout.splitlines()[1])["result"]["tools"]
    assert "read_mail" in [tool["name"] for tool in tools]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "msgspec" in imported
    assert imported.isdisjoint({"mcp", "nats", "pydantic", "psutil", "nacl", "cryptography"})


async def test_an_idle_mcp_server_shrinks_and_still_answers_and_keeps_the_daemon_running(squad):
    soon_idle = "import sys; from squadbus.adapters import relay; relay.IDLE_SECONDS = 0.05; relay.main(sys.argv[1])"
    with closing(Device(await squad.member())) as device:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": device.folder}
        # The server's parent counts as the agent, so it must not be pytest.
        vendor = sys.executable, "-c", "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"
        server = await asyncio.create_subprocess_exec(*vendor, sys.executable, "-c", soon_idle, device.file, **pipes)
        [relay] = await eventually(psutil.Process(server.pid).children)
        await eventually(lambda: "squadbus.adapters.idle_relay" in relay.cmdline())
        await eventually((device.home / "adapter/socket-2").exists)
        (device.home / "adapter/pid").replace(device.home / "killed")
        psutil.Process(int((device.home / "killed").read_text())).kill()
        await eventually((device.home / "adapter/pid").exists)
        server.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "status"}}\n')
        assert f"{device.member.name}/claude-" in (await server.stdout.readline()).decode()
        assert [record.folder for record in load_records(device.home)] == [str(device.folder)]
        await server.communicate(b"")
        assert server.returncode == 0
