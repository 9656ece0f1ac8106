"""The private members of nats-py that the transport overrides or reads. An upgrade that moves one fails here."""

import inspect

import pytest
from nats.aio.client import Client
from nats.aio.transport import TcpTransport
from nats.protocol.parser import Parser

from squadbus.bus.nats import nats_py

METHODS = {
    "_connect_command": [],
    "_process_msg": ["sid", "subject", "reply", "data", "headers"],
    "_select_next_server": [],
    "_ping_interval": [],
    "_send_ping": ["future"],
    "_process_op_err": ["e"],
    "_connect_to_server": ["s"],
}
ATTRIBUTES = """
    _ps _server_info _server_pool _current_server _transport _pongs _pings_outstanding _pending _pending_data_size
"""


@pytest.mark.parametrize(("name", "parameters"), METHODS.items())
def test_its_methods_have_the_signatures_that_we_use(name, parameters):
    assert list(inspect.signature(getattr(Client, name)).parameters) == ["self", *parameters]


def test_every_override_is_pinned():
    assert {name for name in vars(nats_py._Client) if not name.startswith("__")} <= METHODS.keys()


async def test_its_attributes_are_there():
    client = Client()
    assert [name for name in ATTRIBUTES.split() if not hasattr(client, name)] == []
    assert type(client._ps) is Parser
    assert hasattr(client._ps, "state")
    assert hasattr(TcpTransport(), "_io_writer")


def test_our_own_processes_load_neither_its_websockets_nor_its_jetstream_client(squad):
    run = squad.alice.run("status", env=squad.alice.env | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert run.returncode == 0
    assert "nats.aio.client" in loaded
    assert not loaded & {"aiohttp.client", "nats.js.api"}
