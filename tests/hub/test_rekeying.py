"""Replacing the root key and the hub's keys."""

import dataclasses
import shutil

import pytest
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author
from squadbus.bus.wire.mail import Mail
from squadbus.control.admission_actions import RevokeDevice
from squadbus.hub.folder import HubFolder
from squadbus.hub.setup import founding, rekeying
from squadbus.identity.certificates import Credential, certificate
from squadbus.identity.home import Home
from squadbus.identity.keyfiles import load_key, save_key
from squadbus.identity.keys import SecretKey
from squadbus.sdk import joining, rotation
from tests.federation.test_tls import with_tls
from tests.squad import Squad, receive, unread


def rotate(squad):
    squad.down()
    squad.alice.json("keys", "rotate-hub")
    squad.folder = HubFolder(squad.folder.path)
    squad.up()
    return squad.alice.json("hub", "address")[0]["code"]


async def test_names_mail_work_and_history_outlast_two_rotations(own_squad, tmp_path):
    squad = own_squad
    bob, lost = await squad.member("bob"), await squad.member("bob")
    async with squad.alice.connect("planner") as planner, bob.connect("coder") as coder, bob.connect() as person:
        await planner.send("coder", "sent under the first keys")
        handoff = await planner.offer("Work", lease=600)
        await planner.send("bob", "with a file", attachments=[await planner.attach(b"kept", "a.txt")])
        await person.do(RevokeDevice(rotation.id_of(Home(lost.home))))
        squad_id = coder.session.me.squad
    assert squad.alice.json("keys", "rotate-hub", status=1)[0]["code"] == "hub_running"
    old_export = squad.alice.json("export", tmp_path / "old")[0]

    rotate(squad)  # Bob is away for this one
    code = rotate(squad)
    assert bob.json("who", status=1)[0]["code"] == "login_refused"
    bob.json("hub", "follow", code)
    assert lost.json("hub", "follow", code, status=1)[0]["code"] == "revoked"

    carol = await squad.member("carol")
    async with bob.connect("coder") as coder, bob.connect() as person, carol.connect() as newcomer:
        assert coder.session.me.squad == squad_id
        assert [message.text for message in await receive(coder)] == ["sent under the first keys"]
        (filed,) = (message for message in await unread(person) if message.attachments)
        assert b"".join([piece async for piece in person.read_attachment(filed.attachments[0])]) == b"kept"
        await (await coder.claim(handoff.id)).complete("done")
        await coder.send("carol", "sent under the third keys")
        assert (await receive(newcomer))[0].sender == "bob/coder"

    squad.down()
    shutil.rmtree(squad.folder.indexes)
    squad.up()
    assert len(squad.alice.json("history", "--kind", "mail")) == 3
    verdict = squad.alice.json("verify")[0]
    assert (verdict["ok"], verdict["frames_after_revocation"], verdict["decisions_not_rerun"]) == (True, 0, 0)
    assert carol.json("verify", tmp_path / "old", "--root", old_export["root"])[0]["ok"]
    assert "since been replaced" in carol.run("verify", tmp_path / "old").stdout


async def test_the_old_keys_can_do_nothing(tmp_path):
    with with_tls(tmp_path) as squad:
        bob, thief = await squad.member("bob"), await squad.member("thief")
        stolen = HubFolder(shutil.copytree(squad.folder.path, tmp_path / "stolen", ignore=lambda *_: ["redis.sock"]))
        old_root = load_key(Home(squad.alice.home).root_key)
        code = rotate(squad)
        for member in (bob, thief):
            member.json("hub", "follow", code)
        assert squad.folder.settings.tls_pin not in (None, stolen.settings.tls_pin)

        for account in ("hub", "system"):
            old_login = dataclasses.replace(squad.folder.endpoint(), login=stolen.accounts.service_login(account))
            with pytest.raises(Refused, match="login_refused"):
                async with Connection(old_login):
                    pass
        with pytest.raises(Refused, match="wrong_hub"):
            await joining.follow(stolen.location(), Home(bob.home))

        async with bob.connect() as reader, thief.connect() as sender:
            minted, key, me = SecretKey(), SecretKey(), sender.session.me
            hubs = (
                stolen.credential,
                Credential.of(minted, certificate(old_root, "hub", "acme", minted.public), stolen.settings.root),
            )
            subject = subjects.mail(reader.session.me.member_id, None, me.member_id)
            for hub in hubs:
                alice = Credential.of(
                    key, hub.certify("person", f"alice.{me.member_id}", key.public), stolen.settings.root
                )
                await streams.store(
                    sender.session.connection, subject, Author(alice).seal_one(subject, Mail("I am Alice"))
                )
            await sender.send("bob", "the only one")
            assert [message.text for message in await receive(reader)] == ["the only one"]
            assert reader.session.trust.refused["revoked"] == 2


async def test_a_code_needs_the_word_of_each_root_key_before_it(tmp_path):
    ours, other = Squad(tmp_path / "ours"), Squad(tmp_path / "other")
    first = ours.folder.settings.root
    place = (await rekeying.rotate_hub_keys(Home(ours.alice.home), ours.folder)).location()
    assert place.is_from(first) and place.is_from(place.root)
    assert not place.is_from(other.folder.settings.root)
    usurped = replace(
        other.folder.location(), root=f"{first}.1.{other.folder.settings.root}", handovers=place.handovers
    )
    assert not usurped.signed(other.folder.credential.key).is_from(first)


@pytest.mark.parametrize("files_moved", range(4))
async def test_a_rotation_that_is_cut_short_is_finished_by_up(tmp_path, monkeypatch, files_moved):
    squad, moved = Squad(tmp_path), []
    home = Home(squad.alice.home)

    def write_some(path, content, write=rekeying.write_private):
        if len(moved) == files_moved:
            raise OSError("the power fails")
        moved.append(write(path, content))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="power"):
        patch.setattr(rekeying, "write_private", write_some)
        await rekeying.rotate_hub_keys(home, squad.folder)
    folder = founding.prepare(Home(home.path))
    assert folder.settings.root.split(".")[2] == load_key(home.root_key).public
    assert folder.credential.signer.key == load_key(folder.signing_key).public_bytes
    assert Home(home.path).credential(None).signer.retired_at is None


async def test_it_takes_the_present_root_key_and_keeps_its_passphrase(tmp_path, monkeypatch):
    monkeypatch.setenv("SQUADBUS_PASSPHRASE", "open sesame")
    squad = Squad(tmp_path)
    home = Home(squad.alice.home)
    root = load_key(home.root_key)
    home.root_key.unlink()
    for key in (SecretKey(), root):
        with pytest.raises(Refused, match="no_root_key"):
            await rekeying.rotate_hub_keys(home, squad.folder)
        save_key(home.root_key, key, "open sesame")
    assert HubFolder(home.hub).settings == squad.folder.settings
    await rekeying.rotate_hub_keys(home, squad.folder)
    assert load_key(home.root_key).public != root.public
    with pytest.raises(Refused, match="wrong_passphrase"):
        load_key(home.root_key, "another")
