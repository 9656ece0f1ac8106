import asyncio
import select
import ssl
from datetime import timedelta

import pytest
from msgspec.structs import replace

from squadbus.base.errors import Unreachable
from squadbus.bus.nats.connection import Connection, Endpoint
from squadbus.hub.setup import founding, tls
from squadbus.hub.setup.external import Layout
from squadbus.hub.setup.tls import ServerKey
from squadbus.identity.addresses import split_address
from squadbus.identity.home import Home
from squadbus.identity.invites import HubLocation
from squadbus.identity.keys import SecretKey
from tests.federation.linked import refused
from tests.squad import PATIENCE, Member, Squad, eventually, receive


@pytest.mark.parametrize(
    ("listen", "advertise", "has_tls"),
    [
        ("127.0.0.1:4733", None, False),
        ("LOCALHOST:4733", None, False),
        ("[::1]:4733", None, False),
        ("127.0.0.1:4733", "hub.example:4733", True),
        ("0.0.0.0:4733", "127.0.0.1:4733", True),
        ("[::]:4733", "hub.example:4733", True),
        ("192.0.2.7:4733", None, True),
    ],
)
def test_anything_beyond_loopback_has_tls(tmp_path, listen, advertise, has_tls):
    home = Home(tmp_path)
    settings = founding.prepare(home, "acme", "alice", listen, advertise=advertise).settings
    assert (settings.tls_pin is not None) == has_tls
    assert home.profile.tls_pin == settings.tls_pin


@pytest.mark.parametrize("address", ["4733", "host", "host:", "host:65536", "a b:1", "host:1\nport 2", "http://host:1"])
def test_a_bad_address_is_refused_and_founds_nothing(tmp_path, address):
    with refused("bad_address"):
        founding.prepare(Home(tmp_path), listen=address)
    assert not Home(tmp_path).has_joined


@pytest.mark.parametrize("nodes", [["a:1", "b:1"], ["a:1", "a:2", "a:3"], ["a:1", "a:1", "b:1"]])
def test_a_cluster_that_cannot_work_is_refused(nodes):
    with refused("bad_cluster"):
        Layout.of(nodes, "redis:6379")


def with_tls(path):
    """It listens on loopback alone, and has TLS because it once advertised a name."""
    squad = Squad(path)
    home = Home(squad.alice.home)
    founding.prepare(home, advertise="hub.example:4733")
    squad.folder = founding.prepare(home, advertise=squad.folder.settings.listen)
    return squad


async def test_only_the_pinned_key_is_believed_and_devices_follow_a_new_one(tmp_path):
    with with_tls(tmp_path) as squad:
        bob, endpoint = await squad.member("bob"), squad.folder.endpoint()
        with pytest.raises(Unreachable, match="untrusted_hub"):
            async with Connection(Endpoint(endpoint.address, endpoint.login, ServerKey(SecretKey()).pin)):
                pass
        async with bob.connect("coder") as coder:
            squad.down()
            squad.alice.json("keys", "rotate-tls")
            squad.up()
            squad.alice.json("send", "coder", "after the change")
            assert bob.json("who", status=3)[0]["code"] == "untrusted_hub"

            code = squad.alice.json("hub", "address")[0]["code"]
            altered = replace(HubLocation.parse(code), address="127.0.0.1:1")
            assert not altered.is_from(squad.folder.settings.root)
            bob.json("hub", "follow", code)
            assert [message.text for message in await receive(coder)] == ["after the change"]


@pytest.mark.heavy
async def test_a_certificate_near_its_end_is_renewed_while_agents_stay_connected(tmp_path, monkeypatch):
    with with_tls(tmp_path) as squad:
        async with squad.alice.connect("coder") as coder:
            breaks = []
            coder.session.connection.on_break.add(lambda: breaks.append("broken"))
            monkeypatch.setattr(tls, "_LIFETIME", timedelta(days=1))
            squad.folder.server_key("nats", squad.folder.settings.tls_generation).write(
                ["127.0.0.1"], squad.folder.path
            )
            await eventually(lambda: not tls.is_due_for_renewal(squad.folder.path / "tls.crt"))
            squad.alice.json("send", "coder", "renewed")
            assert [message.text for message in await receive(coder)] == ["renewed"]
            assert breaks == []


async def test_an_operators_own_certificate_is_checked_by_name_and_reloaded(tmp_path, monkeypatch):
    key, own = ServerKey(SecretKey()), tmp_path / "own"
    key.write(["localhost"], own)
    monkeypatch.setenv("SSL_CERT_FILE", str(own / "ca.crt"))
    alice, bob = Member("alice", tmp_path / "alice"), Member("bob", tmp_path / "bob")
    start = "up", "--detach", "--listen", "localhost:0", "--tls-cert", own / "tls.crt", "--tls-key"
    assert alice.json(*start, own / "ca.crt", status=1)[0]["code"] == "bad_certificate"
    address = split_address(alice.json(*start, own / "tls.key")[0]["address"])
    try:
        bob.json("join", alice.json("invite", "bob")[0]["code"])
        key.write(["localhost"], own)
        await eventually(lambda: ssl.get_server_certificate(address) == (own / "tls.crt").read_text())
        assert bob.json("who")
        monkeypatch.delenv("SSL_CERT_FILE")
        assert bob.json("who", status=3)[0]["code"] == "untrusted_hub"
    finally:
        alice.run("down")


async def test_a_call_made_as_the_tls_socket_closes_is_sent_again(tmp_path):
    with with_tls(tmp_path) as squad:
        async with squad.alice.connect("coder") as coder:
            socket = coder.session.connection.transport.client._transport
            socket.close()
            socket.close()  # as nats-py does, which makes asyncio drop the transport's protocol
            assert (await coder.status()).me == "alice/coder"


async def test_a_client_reconnects_when_the_servers_last_ping_and_its_goodbye_are_read_together(tmp_path):
    """A program whose event loop was busy owes a PONG to a socket that has closed."""
    with with_tls(tmp_path) as squad:
        async with Connection(squad.folder.endpoint()) as connection:
            back, socket = asyncio.Event(), connection.transport.client._transport._io_writer.get_extra_info("socket")
            connection.on_reconnect.add(back.set)
            assert select.select([socket], [], [], PATIENCE)[0]
            squad.down()
            squad.up()
            await asyncio.wait_for(back.wait(), 10)
