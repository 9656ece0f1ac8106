"""Making and ending a link, on the command line."""

from types import SimpleNamespace

import pytest

from squadbus.base.errors import Refused, Unreachable
from squadbus.bus.nats.connection import Connection, Endpoint, Received
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author, Trust
from squadbus.bus.wire.links import Linked
from squadbus.bus.wire.versions import PROTOCOL
from squadbus.hub.links.connection import LinkConnection
from squadbus.hub.setup import founding
from squadbus.identity.home import Home
from squadbus.identity.invites import LinkInvite
from squadbus.identity.keys import fingerprint
from squadbus.identity.logins import Login
from tests.federation.linked import link, link_is, refused, share
from tests.squad import Squad, eventually, receive, unique, unread


@pytest.fixture(scope="module")
def gamma(tmp_path_factory):
    with Squad(tmp_path_factory.mktemp("gamma"), "gamma") as running:
        yield running


async def test_only_operators_link_and_only_the_invited_squad(acme, beta, gamma):
    bob = await acme.member()
    async with bob.connect() as person, acme.alice.connect("helper") as agent:
        for asker in (person, agent):
            with refused("not_operator"):
                await asker.invite_squad("gamma")
            with refused("not_operator"):
                await asker.share("beta", asker.name)
            with refused("not_operator"):
                await asker.remove_link("beta")
    async with beta.alice.connect() as dialler:
        with refused("already_linked"):
            await dialler.invite_squad("acme")
    async with acme.alice.connect() as ours, gamma.alice.connect() as theirs:
        with refused("name_taken"):
            await ours.invite_squad("ACME")
        code = (await ours.invite_squad("delta")).code
        with refused("wrong_squad"):
            await theirs.accept_link(code)
        await ours.remove_link("delta")
        with refused("bad_invite"):
            await theirs.accept_link(code)
        with pytest.raises(Refused, match="squadbus join"):
            await theirs.accept_link((await ours.invite("carol")).code)
        assert await theirs.links() == []


@pytest.mark.heavy
async def test_a_link_from_invite_to_removal_and_again(acme, gamma):
    (invited,) = acme.alice.json("link", "invite", "gamma")
    assert gamma.alice.json("link", "accept", invited["code"]) == [{"squad": "acme"}]
    assert acme.alice.json("link", "share", "gamma", "alice") == [{"squad": "gamma", "shared": ["alice"]}]
    async with acme.alice.connect() as ours, gamma.alice.connect() as theirs:
        await share(gamma, acme, "alice")
        await ours.send("alice@gamma", "hello")
        assert [(one["state"], one["they_share"]) for one in gamma.alice.json("link", "list")] == [("up", ["alice"])]
        offered = await ours.offer("Work", to="alice@gamma")
        claim = await theirs.claim(offered.id)

        # The other hub's login reaches no stream, not even the one that holds its own mail.
        wire, key = (
            fingerprint(LinkInvite.parse(invited["code"]).key.public),
            gamma.folder.accounts.link_key(ours.home.profile.root),
        )
        endpoint = Endpoint(
            acme.folder.settings.listen, Login(acme.folder.accounts.member_login(wire, key.public_bytes), key)
        )
        async with Connection(endpoint) as their_hub:
            for subject in (
                subjects.fetch(subjects.LINKS),
                subjects.fetch_from_leader(subjects.LINKS),
                subjects.mail(ours.session.me.member_id, None, "hub"),
            ):
                with pytest.raises(Unreachable):
                    await their_hub.request(subject, b"{}")
            assert b"not enabled" in (await their_hub.request("$JS.API.INFO")).data
            await eventually(lambda: theirs.has_mail())

            acme.alice.json("link", "remove", "gamma")
            await eventually(lambda: their_hub.denied)
        assert (await offered.outcome()).state == "orphaned"
        with refused("unknown_recipient"):
            await ours.send("alice@gamma", "still there?")
        await link_is("ended", gamma, acme)
        await theirs.session.directory.refresh()
        with refused("revoked"):
            await claim.complete()
        assert ("alice@acme", "hello") in [(message.sender, message.text) for message in await unread(theirs)]

        await link(gamma, acme)  # the other way round, and with nothing shared
        with refused("unknown_recipient"):
            await ours.send("alice@gamma", "again")
        await share(acme, gamma, "alice")
        await share(gamma, acme, "alice")
        await ours.send("alice@gamma", "again")
        assert [message.text for message in await receive(theirs, 2)] == ["acme is linked", "again"]

        # gamma moves. Its own running agent follows by itself, and acme by the signed code.
        gamma.down()
        gamma.folder = founding.prepare(Home(gamma.alice.home), listen="127.0.0.1:0")
        gamma.up()
        await ours.send("alice@gamma", "at the new address")
        acme.alice.json("hub", "follow", gamma.alice.json("hub", "address")[0]["code"])
        assert [message.text for message in await receive(theirs)] == ["at the new address"]


async def test_a_share_is_taken_back_on_the_command_line(acme, beta):
    channel = f"#{unique('news')}"
    assert channel in acme.alice.json("link", "share", "beta", channel)[0]["shared"]
    assert channel not in acme.alice.json("link", "unshare", "beta", channel)[0]["shared"]


@pytest.mark.parametrize(
    ("fields", "upgrade"), [({"protocol": PROTOCOL - 1}, "there"), ({"protocol": PROTOCOL + 1, "new": 1}, "here")]
)
def test_a_hello_of_another_protocol_takes_the_link_down_at_once(acme, beta, fields, upgrade):
    trust, delivered = Trust(acme.folder.settings.root), []
    trust.link("beta", beta.folder.settings.root)
    row = SimpleNamespace(entry=Linked("beta", beta.folder.settings.root), dial=None, wire="wire")
    connection = LinkConnection(acme.folder, None, trust, row, lambda *packet: delivered.append(packet))

    def hello(**fields):
        packet = {"packet": "hello", "protocol": PROTOCOL, "mine": "view", "yours": None} | fields
        wire = Author(beta.folder.credential).seal_one(subjects.across(trust.squad, "wire.hub"), packet)
        connection.receive(Received(b"", wire, b"", b""))

    hello()
    connection.heard(delivered.pop()[1])
    assert connection.state == "up"
    hello(**fields)
    assert (connection.state, connection.upgrade, delivered) == ("incompatible", upgrade, [])
