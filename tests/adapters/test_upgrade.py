"""Wiring and daemons that an earlier installation left behind."""

import asyncio
import json
import subprocess
import sys
from contextlib import closing

import pytest

from squadbus.adapters import hook
from squadbus.adapters.wiring import connections
from squadbus.adapters.wiring.program import hook_program
from squadbus.vendors.hooks import HOOKS
from squadbus.vendors.records import ConnectedRepository
from tests.adapters.stand_in import Device, StandIn
from tests.squad import eventually

# As the daemon of version 0.1 does, it holds the lock and listens under the first name.
FIRST_DAEMON = """
import fcntl, signal, socket
lock = open("lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX)
listener = socket.socket(socket.AF_UNIX)
listener.bind("socket")
listener.listen()
print(flush=True)
signal.pause()
"""


async def test_a_daemon_of_the_first_version_is_replaced_and_its_clients_reach_the_new_one(squad):
    with closing(Device(await squad.member())) as device:
        (folder := device.home / hook.FOLDER).mkdir(mode=0o700)
        with subprocess.Popen([sys.executable, "-c", FIRST_DAEMON], cwd=folder, stdout=subprocess.PIPE) as first:
            try:
                first.stdout.readline()
                async with StandIn(device) as agent:
                    assert first.poll() is not None
                    caller = hook.caller(str(device.file), str(device.folder)) | {"pid": 1}
                    request = json.dumps({"kind": "call", "caller": caller, "tool": "status", "arguments": {}})
                    client = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect('socket'); "
                    client += "s.sendall(sys.stdin.buffer.read() + b'\\n'); print(s.makefile().readline())"
                    _, answer, _ = await agent.run(sys.executable, "-c", client, text=request, cwd=str(folder))
                    assert agent.address in answer
            finally:
                first.kill()


@pytest.mark.parametrize("name", ["claude", "opencode"])
async def test_the_mcp_server_mends_wiring_whose_hook_program_has_moved(name, tmp_path, monkeypatch):
    vendor, environment = HOOKS[name], {"HOME": str(tmp_path)}
    for variable in ("CLAUDE_CONFIG_DIR", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    with monkeypatch.context() as earlier:
        earlier.setattr(hook, "__file__", str(tmp_path / "python3.10/adapters/hook.py"))
        connections.connect(vendor, "/elsewhere", ConnectedRepository("/somewhere"))
    command = connections.commands_for(vendor).server
    server = await asyncio.create_subprocess_exec(*command, stdin=subprocess.PIPE, env=environment)
    await eventually(lambda: hook_program() in vendor.connections_file.read_text())
    await server.communicate(b"")
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and "python3.10" in path.read_text()]
    assert connections.missing_entries(vendor) == []
    assert list(connections.load(vendor).places) == ["/elsewhere"]
