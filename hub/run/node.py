"""Runs one NATS node from its folder, and starts it again if it comes up mute.

As nats-server 2.10 starts, the goroutine that sends its Raft messages can overtake the code that gives it an account
(`newSendQ` in `setSystemAccount`). Such a node serves clients and logs nothing amiss, but until it is restarted the
others never hear its votes or its acknowledgements. A new cluster then does not form, and an old one has a node less.
"""

import asyncio
import hashlib
import logging
import signal
import string
import subprocess
from pathlib import Path

import msgspec

from squadbus.base.errors import Refused, Unreachable
from squadbus.base.files import read_json
from squadbus.base.tasks import stop, wait_for
from squadbus.bus.nats.connection import Connection, Endpoint
from squadbus.hub.run.binaries import NATS, find_or_fetch, version_of
from squadbus.identity.keys import SecretKey, random_token
from squadbus.identity.logins import Login

log = logging.getLogger(__name__)

NODE_FILE = "node.json"
_FIRST_SOUND_VERSION = (2, 11)
_CAMPAIGN_SECONDS = 1.0  # a new node stands for election within this time, and asking sooner would put that off
_ASKS = 6
_ANSWER_SECONDS = 0.5
_BASE_62 = string.digits + string.ascii_uppercase + string.ascii_lowercase


class Node(msgspec.Struct, frozen=True):
    """How to reach the node from its own machine, in the system account."""

    name: str
    address: str
    tls_pin: str
    login_jwt: str
    login_seed: bytes

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.address, Login(self.login_jwt, SecretKey(self.login_seed)), self.tls_pin)

    @property
    def raft_id(self) -> bytes:
        return "".join(_BASE_62[byte % 62] for byte in hashlib.sha256(self.name.encode()).digest()[:8]).encode()


async def run_node(folder: Path) -> int:
    """Until nats-server ends, with its exit status. Signals that would end or reload it are passed on."""
    if not (folder / NODE_FILE).exists():
        raise Refused("no_node", f"{folder} is not one of the nats-N folders that `squadbus hub configure` writes.")
    node, program = read_json(folder / NODE_FILE, Node), find_or_fetch(NATS)
    may_be_mute = version_of(program) < _FIRST_SOUND_VERSION
    while True:
        server = await asyncio.create_subprocess_exec(program, "-c", "nats.conf", cwd=folder, stdin=subprocess.DEVNULL)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, server.send_signal, number)
        if not (may_be_mute and await _came_up_mute(server, node)):
            return await server.wait()
        log.warning("%s came up unable to speak to its cluster. Starting it again.", node.name)
        server.kill()
        await server.wait()


async def _came_up_mute(server: asyncio.subprocess.Process, node: Node) -> bool:
    ended, checked = asyncio.create_task(server.wait()), asyncio.create_task(is_mute(node))
    try:
        await asyncio.wait((ended, checked), return_when=asyncio.FIRST_COMPLETED)
        return server.returncode is None and checked.result()
    finally:
        await stop(ended, checked)


async def is_mute(node: Node) -> bool:
    """Waits, however long it takes, for the node to load its streams and to find another."""
    await asyncio.sleep(_CAMPAIGN_SECONDS)
    while True:
        try:
            async with Connection(node.endpoint) as system:
                return system.clustered and not await _answers_a_ballot(system, node)
        except (Refused, Unreachable):  # what refuses the login is another server, and ours is about to say so
            await asyncio.sleep(0.1)


async def _answers_a_ballot(system: Connection, node: Node) -> bool:
    """Asks for votes in term 0, which elects nobody. Every node that can speak answers, with its id."""
    answered, inbox = asyncio.Event(), f"_INBOX.{random_token()}"
    system.subscribe(inbox, lambda vote: answered.set() if vote.data[8:16] == node.raft_id else None)
    unanswered = 0
    while unanswered < _ASKS:
        # A node that is slow or frozen must not pass for mute, nor one that is alone and so has not started on Raft.
        report = await system.request("$SYS.REQ.SERVER.PING.VARZ", msgspec.json.encode({"server_name": node.name}))
        if msgspec.json.decode(report.data)["data"]["remotes"]:
            system.publish("$NRG.V._meta_", bytes(24) + node.raft_id, inbox.encode())
            unanswered += 1
        if await wait_for(answered, _ANSWER_SECONDS):
            return True
    return False
