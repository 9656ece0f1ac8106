"""Damage to a stopped hub's files is noticed, said, and never acted on. Each test damages a copy of one hub."""

import asyncio
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from squadbus import Refused
from squadbus.control.audit.gaps import without
from squadbus.hub.history.index import Index
from squadbus.identity.home import Home
from tests.hub.damage import cut_short, delete_stream, flip, flip_a_sequence, newest_block, record_start
from tests.squad import Squad, eventually, unread

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    async def fill(alice):
        async with alice.connect("poster") as poster, alice.connect("reader") as reader:
            await reader.join_channel("builds")
            for number in range(3):
                await poster.send("#builds", f"old-{number}")
            await unread(reader)
            ids = [(await poster.send("reader", f"mail-{number}")).id for number in range(3)]
            for number in range(3):
                offer = await poster.offer(f"job-{number}")
                await (await poster.claim(offer.id)).release()
            await poster.offer("the newest")
            await poster.history()
            await poster.health()  # which saves the controller's index
            return ids

    with Squad(tmp_path_factory.mktemp("sound")) as squad:
        ids = asyncio.run(fill(squad.alice))
    return squad.alice.home, ids


@pytest.fixture
def hub(sound, tmp_path):
    shutil.copytree(sound[0], tmp_path / "alice", ignore=shutil.ignore_patterns("*.sock", "reserve"))
    squad = Squad(tmp_path)
    squad.inbox, squad.ids = f"INBOX_{Home(sound[0]).device.member_id}", sound[1]
    yield squad
    squad.down()


def problems(member):
    return {one["check"]: one["text"] for one in member.json("doctor", status=1) if one["verdict"] == "problem"}


async def mail_until(agent, wanted):
    got = []

    async def has_come():
        got.extend(await unread(agent))
        return any(wanted in message.text for message in got)

    await eventually(has_come)
    return got


async def carries_on_paused(hub):
    hub.up()
    async with hub.alice.connect() as alice:
        assert [pause.scope for pause in alice.squad.pauses] == ["squad"]
        await alice.resume()
        assert (await alice.claim((await alice.offer("afterwards")).id)).title == "afterwards"
        verdict = await alice.verify()
        assert verdict.ok and verdict.lost_frames, verdict
        titles = [handoff.title async for handoff in alice.handoffs()]
    assert hub.alice.run("doctor").returncode == 0
    assert hub.alice.json("backup", hub.path / "afterwards")[0]["lost"] == []
    return titles


async def test_a_sound_hub_needs_no_repair(hub):
    assert hub.alice.json("repair")[0]["lost"] == []
    hub.up()
    assert hub.alice.json("repair", status=1)[0]["code"] == "hub_running"
    async with hub.alice.connect() as alice:
        assert not alice.squad.pauses


@pytest.mark.parametrize("damage", ["bit", "cut"])
async def test_the_reader_and_sender_of_lost_mail_are_told(hub, damage):
    if damage == "bit":
        flip(newest_block(hub.folder, hub.inbox), b"mail-1")
    else:
        cut_short(hub.folder, hub.inbox, b"mail-1")
    lost = hub.ids[1 : 2 if damage == "bit" else 3]
    hub.up()
    for name in ("reader", "poster"):
        async with hub.alice.connect(name) as agent:
            mail = await mail_until(agent, "has lost unread mail")
        assert [message.data for message in mail if message.data] == [{"undelivered": lost}]
    async with hub.alice.connect() as alice:
        await mail_until(alice, "squadbus repair")
        await eventually(lambda: alice.history(kind="lost"))
        assert not (await alice.verify()).ok
    assert "alice's inbox" in problems(hub.alice)["streams"]
    assert hub.alice.json("backup", hub.path / "backup")[0]["lost"]
    assert hub.alice.json("backup", hub.path / "backup", "--force", status=1)[0]["code"] == "storage_damaged"
    hub.down()
    assert [one["id"] for one in hub.alice.json("repair")[0]["mail"] if one["sender"] != "hub"] == lost
    await carries_on_paused(hub)


@pytest.mark.parametrize("first_command", ["up", "repair"])
async def test_a_changed_bit_in_a_stored_sequence_loses_nothing(hub, first_command):
    block = newest_block(hub.folder, "CHANNELS")
    sound = block.read_bytes()
    flip_a_sequence(block, 1)
    if first_command == "repair":
        assert hub.alice.json("repair")[0]["lost"] == []
    hub.up()
    assert block.read_bytes() == sound
    assert hub.alice.run("doctor").returncode == 0


async def test_a_changed_sequence_that_no_majority_corrects_counts_as_lost(hub):
    block = newest_block(hub.folder, "CHANNELS")
    os.truncate(block, record_start(block, 2))
    flip_a_sequence(block, 1)
    assert "2 frames of channel mail" in hub.alice.json("repair")[0]["lost"][0]
    await carries_on_paused(hub)


async def test_new_posts_are_delivered_when_the_channels_are_gone(hub):
    delete_stream(hub.folder, "CHANNELS")
    hub.up()
    async with hub.alice.connect("poster") as poster, hub.alice.connect("reader") as reader:
        await poster.send("#builds", "a new post")
        await mail_until(reader, "a new post")
    assert "3 frames of channel mail" in problems(hub.alice)["streams"]


@pytest.mark.parametrize("damage", ["bit", "gone"])
async def test_a_damaged_directory_is_built_again(hub, damage):
    if damage == "bit":
        flip(newest_block(hub.folder, "DIRECTORY"), b'"directory.agent.reader')
    else:
        delete_stream(hub.folder, "DIRECTORY")
    hub.up()
    assert hub.alice.json("send", "reader", "found")[0]["to"] == "alice/reader"


@pytest.mark.parametrize("has_index", [True, False])
async def test_one_bit_in_an_old_ledger_record(hub, has_index):
    flip(newest_block(hub.folder, "LEDGER"), b"job-1")
    hub.up()
    assert "1 ledger record" in problems(hub.alice)["streams"]
    assert hub.alice.json("backup", hub.path / "backup", status=1)[0]["code"] == "ledger_damaged"
    assert not (hub.path / "backup").exists()
    hub.down()
    if not has_index:
        shutil.rmtree(hub.folder.indexes)
    (foreseen,), (found,) = hub.alice.json("repair", "--dry-run"), hub.alice.json("repair")
    assert foreseen | {"repaired": True} == found
    assert (len(found["records_recovered"]), len(found["records_unknown"])) == ((1, 0) if has_index else (0, 1))
    assert found["rows_dropped"] == ([] if has_index else ["handoff acme-2"])
    assert await carries_on_paused(hub) == ["job-0", *["job-1"] * has_index, "job-2", "the newest", "afterwards"]


@pytest.mark.parametrize("damage", ["cut", "cut, and no index", "cut after a crash", "gone"])
async def test_a_ledger_that_has_lost_its_end(hub, damage):
    block = newest_block(hub.folder, "LEDGER")
    if damage == "gone":
        delete_stream(hub.folder, "LEDGER")
    elif damage == "cut after a crash":
        cut_short(hub.folder, "LEDGER", b"the newest")
    else:
        os.truncate(block, block.read_bytes().index(b"the newest"))
    if has_no_index := "no index" in damage:
        shutil.rmtree(hub.folder.indexes)
    with pytest.raises(Refused, match=r"squadbus repair.*ledger_damaged"):
        hub.up()
    assert hub.alice.json("repair")[0]["repaired"]
    assert ("the newest" in await carries_on_paused(hub)) != has_no_index


async def test_a_ledger_that_is_gone_with_its_index_is_beyond_repair(hub):
    delete_stream(hub.folder, "LEDGER")
    shutil.rmtree(hub.folder.indexes)
    with pytest.raises(Refused, match="ledger_damaged"):
        hub.up()
    assert hub.alice.json("repair", status=1)[0]["code"] == "beyond_repair"


@pytest.mark.parametrize("damage", ["a word, while it is sealed", "a record, after a crash"])
async def test_historys_index_is_not_believed_once_it_is_damaged(hub, damage):
    path = hub.folder.indexes / "history.sqlite"
    if "word" in damage:
        flip(path, b"ewest")
    else:
        with closing(sqlite3.connect(path)) as db:
            (packed,) = db.execute("SELECT packed FROM blocks").fetchone()
        flip(path, packed[100:120])
        path.with_name("history.sqlite-seal").unlink()
        with closing(Index(path)) as index, pytest.raises(sqlite3.DatabaseError):
            list(index.entries())
    hub.up()
    async with hub.alice.connect() as alice:
        assert [record.data["title"] for record in await alice.history(text="newest")] == ["the newest"]


spans = st.lists(st.tuples(st.integers(1, 40), st.integers(0, 8)).map(lambda one: (one[0], sum(one))))


@given(spans, spans)
def test_spans_subtract_as_sets_do(these, others):
    def numbers(spans):
        return [number for first, last in spans for number in range(first, last + 1)]

    assert numbers(without(these, others)) == sorted({*numbers(these)} - {*numbers(others)})
