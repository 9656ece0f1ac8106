import asyncio
import itertools
import json
import zipfile
from collections import Counter
from pathlib import Path

import pytest

import squadbus
from squadbus import Refused, Unreachable
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection, Endpoint
from squadbus.bus.nats.stream_info import stream_infos
from squadbus.bus.session import Session
from squadbus.bus.wire import subjects
from squadbus.hub.backup.create import back_up
from squadbus.hub.backup.restore import private_server, restore
from squadbus.hub.folder import HubFolder
from squadbus.hub.setup import external, founding
from squadbus.identity.home import Home
from tests.federation.cluster import Servers, free_addresses
from tests.squad import Member, eventually, receive, unread
from tests.upgrade.frozen import RELEASE


def quietly(done, total):
    assert 0 < done <= total


async def backed_up(squad):
    path = squad.path / "squad.backup"
    await back_up(Home(squad.alice.home), path, quietly)
    return path


async def lose_hub_and_restore(squad, path, home="new-home"):
    await asyncio.to_thread(squad.down)
    squad.alice = Member("alice", squad.path / home)
    squad.folder = HubFolder(Home(squad.alice.home).hub)
    await restore(Home(squad.alice.home), path, quietly)
    await asyncio.to_thread(squad.up)


def texts(messages):
    return [message.text for message in messages if message.notice is None]


async def test_a_restored_squad_has_what_was_backed_up_and_starts_paused(own_squad, tmp_path):
    squad, file = own_squad, tmp_path / "squad.backup"
    bob, mallory = await squad.member("bob"), await squad.member("mallory")
    async with squad.alice.connect() as alice, bob.connect("coder") as coder:
        async with mallory.connect() as former:
            await former.send("bob/coder", "before my revocation")
        await alice.revoke("mallory")
        await coder.join_channel("builds")
        await alice.send("coder", "read")
        assert texts(await unread(coder)) == ["before my revocation", "read"]
        await coder.close_mailbox()
        await alice.send("coder", "unread", attachments=[await alice.attach(b"log", name="build.log")])
        await alice.send("#builds", "red")
        first = await alice.offer("Claimed at the backup", attempts=3, request_id="first")
        before = await coder.claim(first.id)
        await alice.pause(batch="release")
        invitation = await alice.invite("carol")
        mail = subjects.mail(coder.session.me.member_id, "coder", subjects.ANY)
        stored = await streams.last(coder.session.connection, coder.session.inbox_stream, mail)

        assert squad.alice.json("backup", file)[0]["squad"] == "acme"
        lost = await alice.offer("Offered after the backup")
        latest = await coder.claim(lost.id)
    assert file.stat().st_mode & 0o777 == 0o600
    assert squad.alice.json("backup", file, status=1)[0]["code"] == "file_exists"
    assert squad.alice.json("restore", file, status=1)[0]["code"] == "home_not_empty"

    squad.down()
    squad.alice = Member("alice", tmp_path / "new-home")
    squad.folder = HubFolder(Home(squad.alice.home).hub)
    assert "revocations" in squad.alice.run("restore", file).stdout
    squad.up()

    async with squad.alice.connect() as alice, bob.connect("coder") as coder:
        assert {pause.scope for pause in alice.squad.pauses} == {"squad", "batch:release"}
        assert set(alice.squad.members) == {"alice", "bob"}
        again = await streams.fetch(coder.session.connection, coder.session.inbox_stream, {"seq": stored.sequence})
        assert (again.data, again.time) == (stored.data, stored.time)
        messages = await unread(coder)
        assert sorted(texts(messages)) == ["red", "unread"]
        (attachment,) = (attachment for message in messages for attachment in message.attachments)
        assert (await coder.save_attachment(attachment, tmp_path)).read_bytes() == b"log"

        assert (await alice.handoff(first.id)).state == "orphaned"
        assert (await alice.offer("Claimed at the backup", attempts=3, request_id="first")).id == first.id
        await alice.resume()
        assert (await coder.claim(first.id)).fence > latest.fence > before.fence
        assert (await alice.offer("New")).id not in (first.id, lost.id)
        with pytest.raises(Refused, match="bad_invite"):
            await squadbus.join(invitation.code, home=tmp_path / "carol")
    assert squad.alice.run("verify").returncode == 0


async def test_running_clients_miss_nothing_after_a_restore(own_squad):
    """Their cursors, notice numbers and view of the directory are all ahead of the backup."""
    bob = await own_squad.member("bob")
    async with bob.connect("coder") as coder, bob.connect("planner") as planner:
        await coder.join_channel("builds")
        path = await backed_up(own_squad)
        used_ids = set()
        for home in ("first-restore", "second-restore"):
            for number in range(10):
                await planner.send("coder", f"lost {number}")
                await planner.send("#builds", f"lost {number}")
                used_ids.add((await planner.offer("Lost", to="coder")).id)
            used_ids |= {message.id for message in await receive(coder, 30)}
            waiting = asyncio.create_task(receive(coder, 3))

            await lose_hub_and_restore(own_squad, path, home)
            await eventually(lambda: coder.pauses and planner.pauses)
            await planner.send("coder", "direct")
            await planner.send("#builds", "channel")
            offered = await planner.offer("New", to="coder")
            messages = await waiting
            assert sorted(texts(messages)) == ["channel", "direct"]
            assert [message.notice.about for message in messages if message.notice] == [offered.id]
            assert not used_ids & {offered.id, *(message.id for message in messages)}
            async with own_squad.alice.connect() as alice:
                await alice.resume()
            await eventually(lambda: not (coder.pauses or planner.pauses))

        asking = asyncio.create_task(coder.ask("planner", "Still there?"))
        await (await receive(planner))[0].reply("Yes")
        assert (await asking).text == "Yes"
    async with bob.connect("coder") as coder:
        assert await unread(coder) == []


async def test_a_client_learns_of_a_restore_before_any_controller_runs(own_squad, tmp_path):
    await back_up(Home(own_squad.alice.home), tmp_path / "backup", quietly)
    await restore(home := Home(tmp_path / "home"), tmp_path / "backup", quietly)
    async with private_server(HubFolder(home.hub)) as (folder, _):
        endpoint = Endpoint(folder.settings.listen, home.login())
        async with Session(endpoint, home.credential(None), home.profile.root) as session:
            assert session.directory.squad.restored


async def test_a_backup_under_load_is_whole(own_squad):
    sent = []

    async def chatter(planner):
        for number in itertools.count():
            await planner.send("coder", str(number), attachments=[await planner.attach(b"x" * 99_999, name="x")])
            await planner.offer(str(number), to="coder")
            sent.append(str(number))

    async with own_squad.alice.connect("planner") as planner, own_squad.alice.connect("coder"):
        load = asyncio.create_task(chatter(planner))
        await eventually(lambda: len(sent) > 30)
        acknowledged = list(sent)
        path = await backed_up(own_squad)
        load.cancel()
    await lose_hub_and_restore(own_squad, path)
    async with own_squad.alice.connect("coder") as coder:
        messages = await unread(coder)
        assert texts(messages)[: len(acknowledged)] == acknowledged
        told = [message.notice.about for message in messages if message.notice]
        assert told == [handoff.id async for handoff in coder.handoffs()]
        last = [message for message in messages if message.attachments][-1]
        assert sum([len(chunk) async for chunk in coder.read_attachment(last.attachments[0])]) == 99_999


async def test_a_damaged_backup_is_refused_and_leaves_nothing(tmp_path):
    good = tmp_path / "good"
    good.write_bytes((RELEASE / "acme.backup").read_bytes())
    with zipfile.ZipFile(good) as archive:
        ledger = archive.getinfo("streams/LEDGER")
    whole = good.read_bytes()
    flipped = bytearray(whole)
    flipped[ledger.header_offset + ledger.file_size // 2 + 64] ^= 1
    with zipfile.ZipFile(good, "a") as archive:
        archive.writestr("home/keys/../../../escaped", "text")
    for content in (b"", b"not a backup", whole[: len(whole) // 2], flipped, good.read_bytes()):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(Refused, match="bad_backup"):
            await restore(Home(tmp_path / "home"), tmp_path / "bad", quietly)
        assert {path.relative_to(tmp_path) for path in tmp_path.rglob("*")} <= set(map(Path, ("good", "bad", "home")))


@pytest.mark.parametrize(("newer", "code"), [({"version": 3}, "file_too_new"), ({"server": [9, 0]}, "backup_too_new")])
async def test_a_backup_that_is_too_new_says_so(tmp_path, newer, code):
    with zipfile.ZipFile(RELEASE / "acme.backup") as old, zipfile.ZipFile(tmp_path / "new", "w") as new:
        for name in old.namelist():
            content = old.read(name)
            new.writestr(name, json.dumps(json.loads(content) | newer) if name == "manifest.json" else content)
    with pytest.raises(Refused, match=code):
        await restore(Home(tmp_path / "home"), tmp_path / "new", quietly)


async def test_only_a_hub_can_be_backed_up(squad, tmp_path):
    bob = await squad.member()
    assert bob.json("backup", tmp_path / "file", status=1)[0]["code"] == "no_hub"
    assert not (tmp_path / "file").exists()


def unheard_at_first(times):
    """As when our node has yet to learn that another listens for a snapshot."""
    request, tries = Connection.request, Counter()

    def unheard(connection, subject, *arguments, **options):
        tries[subject] += 1
        is_early = subject.startswith("$JS.SNAPSHOT.RESTORE.") and tries[subject] <= times
        return request(connection, f"{subject}.unheard" if is_early else subject, *arguments, **options)

    return unheard


@pytest.mark.heavy
async def test_a_hub_moves_to_a_cluster_and_back(own_squad, tmp_path, monkeypatch):
    squad, home = own_squad, Home(own_squad.alice.home)
    async with squad.alice.connect("coder") as coder:
        await coder.send("coder", "on the hub", attachments=[await coder.attach(b"log", name="build.log")])
    path = await backed_up(squad)
    squad.down()
    redis, *addresses = free_addresses(7)
    external.configure(squad.folder, tmp_path / "servers", external.Layout.of(addresses[:3], redis, addresses[3:]), 0)
    founding.point_home_at_hub(home, squad.folder)
    servers = Servers(tmp_path / "servers")
    servers.start()
    try:
        with monkeypatch.context() as patched, pytest.raises(Unreachable):
            patched.setattr(Connection, "request", unheard_at_first(times=1000))
            await restore(home, path, quietly)
        monkeypatch.setattr(Connection, "request", unheard_at_first(times=1))
        await restore(home, path, quietly)
        with pytest.raises(Refused, match="servers_not_empty"):
            await restore(home, path, quietly)
        async with Connection(squad.folder.endpoint()) as connection:
            assert {info["config"]["num_replicas"] for info in await stream_infos(connection)} == {3}
            leader = (await streams.manage(connection, "STREAM.INFO.LEDGER"))["cluster"]["leader"]
        servers.kill(leader)  # the one node that was sent the ledger
        squad.up()
        async with squad.alice.connect("coder") as coder:
            await coder.send("coder", "on the cluster")
        await lose_hub_and_restore(squad, await backed_up(squad))
    finally:
        servers.kill()
    async with squad.alice.connect("coder") as coder:
        messages = await unread(coder)
        assert texts(messages) == ["on the hub", "on the cluster"]
        assert (await coder.save_attachment(messages[0].attachments[0], tmp_path)).read_bytes() == b"log"
