import asyncio
import json
import stat
from contextlib import closing

import msgspec
import pytest
from msgspec.structs import replace

from squadbus import Refused
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from squadbus.bus.wire.export import REFUSALS_SUBJECT
from squadbus.bus.wire.frames import Author, Trust
from squadbus.control.audit.ledger_check import Audit
from squadbus.control.ledger import RECORD_FRAME
from squadbus.control.service.archive import Archive
from squadbus.control.storage_state import Retention, SetRetention
from squadbus.identity.keys import SecretKey
from squadbus.verification import verify_file
from tests.squad import Member, Squad, eventually, receive


async def work(squad):
    bob = await squad.member("bob")
    async with squad.alice.connect() as alice, squad.alice.connect("planner") as planner, bob.connect("coder") as coder:
        await planner.send("coder", "The build is red")
        await (await receive(coder))[0].reply("Looking")
        for _ in range(5):
            await planner.send("#logs", "x" * 400_000)
        await planner.note("review", "Fine")
        waiting = asyncio.create_task(coder.claim(wait=30))
        handoff = await planner.offer("Fix the build", data={"price": 1.5, "tags": ["é"]})
        await (await waiting).complete("Pinned the compiler")
        with pytest.raises(Refused):
            await coder.claim(handoff.id)
        await alice.pause("bob")
        await alice.resume("bob")
    async with squad.alice.connect() as alice:
        await alice.revoke("bob")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The hub is down by the time that any test reads this."""
    with Squad(tmp_path_factory.mktemp("exported")) as squad:
        asyncio.run(work(squad))
        file = squad.path / "history.jsonl"
        squad.alice.json("export", file)
        (online,) = squad.alice.json("verify")
    return squad, file, online


def problem_in(exported, tmp_path, change):
    squad, file, _ = exported
    lines = file.read_bytes().splitlines()
    change(lines)
    (tmp_path / "changed").write_bytes(b"\n".join(lines))
    verdict = verify_file(tmp_path / "changed", squad.folder.settings.root)
    assert not verdict.ok
    return verdict.problems[0].code, verdict.problems[0].stream, verdict.problems[0].sequence


def test_an_export_verifies_with_only_the_root_key(exported, tmp_path):
    squad, file, online = exported
    stranger, root = Member("stranger", tmp_path / "empty"), squad.folder.settings.root
    (offline,) = stranger.json("verify", file, f"--root={root}")
    assert offline["ok"] and offline["decisions"] > 10 and offline["decisions_not_rerun"] == 0
    assert (offline["ledger_head"], offline["decisions"]) == (online["ledger_head"], online["decisions"])
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "cannot detect" in stranger.run("verify", file, f"--root={root}").stdout
    assert not stranger.json("verify", file, f"--root={SecretKey().public}", status=1)[0]["ok"]
    assert "--root" in stranger.json("verify", file, status=2)[0]["message"]


def test_an_export_survives_being_saved_on_windows(exported, tmp_path):
    squad, file, _ = exported
    (tmp_path / "saved").write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert verify_file(tmp_path / "saved", squad.folder.settings.root).ok


def test_a_change_to_any_line_is_caught_and_named(exported, tmp_path):
    lines = [json.loads(line) for line in exported[1].read_bytes().splitlines()]
    assert sum(line["line"] == "seal" for line in lines) > 2
    for n, line in enumerate(lines):

        def alter(lines, n=n):
            lines[n] = lines[n].replace(b'"time":1', b'"time":2', 1)

        def swap(lines, n=n):
            lines[n - 1], lines[n] = lines[n], lines[n - 1]

        altered = problem_in(exported, tmp_path, alter)
        removed = problem_in(exported, tmp_path, lambda lines, n=n: lines.pop(n))
        problem_in(exported, tmp_path, swap)
        problem_in(exported, tmp_path, lambda lines, n=n: lines.__delitem__(slice(n, None)))
        if line["line"] == "frame":
            assert altered == ("altered", line["stream"], line["sequence"])
            assert removed == ("missing", line["stream"], line["sequence"])


def audit_with(exported, change):
    """Audits the ledger as a dishonest hub would write it: changed, and signed again with the hub's own key."""
    squad, file, _ = exported
    trust, hub = Trust(squad.folder.settings.root), Author(squad.folder.credential)
    with closing(Archive()) as archive:
        audit = Audit("acme", trust, archive)
        for line in file.read_bytes().splitlines():
            if json.loads(line).get("stream") == subjects.LEDGER:
                wire = bytes(msgspec.json.decode(line, type=dict[str, msgspec.Raw])["frame"])
                record = trust.open(wire, subjects.LEDGER_RECORD, RECORD_FRAME)[0].items[0].body
                record = change(replace(record, previous=audit.engine.position.hash))
                audit.check(record, hub.seal_one(subjects.LEDGER_RECORD, record), record.number)
        return audit.decisions


def in_text(old, new):
    def change(record):
        entries = msgspec.json.encode(record.entries).replace(old, new)
        return replace(record, entries=msgspec.json.decode(entries, type=list[type(record.entries[0])]))

    return change


def test_the_hubs_own_key_cannot_make_a_wrong_decision_verify(exported):
    assert audit_with(exported, lambda record: record) == exported[2]["decisions"]
    forged_command = [b"Fix the build", b"Drop the database"]
    for code, change in [
        ("wrong_decision", in_text(b'"owner":"bob/coder"', b'"owner":"alice/planner"')),
        ("wrong_decision", in_text(b"Pinned the compiler", b"Gave up")),
        ("wrong_decision", lambda record: replace(record, entries=record.entries * 2)),
        ("wrong_decision", lambda record: replace(record, frames=[])),
        ("forged", lambda r: replace(r, frames=[msgspec.Raw(bytes(f).replace(*forged_command)) for f in r.frames])),
        ("broken_chain", lambda record: replace(record, previous="0" * 64)),
        ("reordered", lambda record: replace(record, number=record.number + (record.number > 2))),
    ]:
        with pytest.raises(Refused, match=rf"\[{code}\]"):
            audit_with(exported, change)


async def test_frames_lost_on_the_hub_are_named_unless_retention_took_them(own_squad):
    async with own_squad.alice.connect(presence=False) as alice, Connection(own_squad.folder.endpoint()) as hub:
        for text in "abcd":
            await alice.send("#room", text)
        assert (await alice.verify()).ok
        for junk in (b"\xff\n", b"[" * 900 + b"]" * 900):
            await streams.store(alice.session.connection, subjects.channel("room", alice.session.me.member_id), junk)
        await alice.send("#room", "e")
        for sequence in (2, 7):
            await streams.manage(hub, "STREAM.MSG.DELETE.CHANNELS", {"seq": sequence})
        verdict = await alice.verify()
        assert [(problem.code, problem.sequence) for problem in verdict.problems] == [("missing", 2), ("missing", 7)]
        assert verdict.refused_frames == 2

        await alice.do(SetRetention(Retention(mail_days=1e-8)))

        async def has_expired():
            return (await alice.verify()).expired_frames == 7

        await eventually(has_expired)
        assert (await alice.verify()).ok
        assert await alice.history(kind="mail") == []


async def test_an_invalid_frame_is_a_problem_unless_the_hub_saw_it_arrive_so(own_squad):
    async with own_squad.alice.connect(presence=False) as alice, Connection(own_squad.folder.endpoint()) as hub:
        await streams.store(alice.session.connection, subjects.channel("room", alice.session.me.member_id), b"junk")
        assert (await alice.verify()).ok
        (note,) = await alice.history(kind="refused")
        stored = await streams.last(hub, subjects.NOTES, REFUSALS_SUBJECT)
        await streams.manage(hub, "STREAM.MSG.DELETE.NOTES", {"seq": stored.sequence})
        await alice.note("refused", data=note.data)  # a member's word does not count
        assert ("altered", "CHANNELS") in [
            (problem.code, problem.stream) for problem in (await alice.verify()).problems
        ]


async def test_only_operators_and_auditors_in_person_may_export(squad):
    bob = await squad.member()
    for asker in (bob.connect(), squad.alice.connect("exporter")):
        async with asker:
            with pytest.raises(Refused, match="not_operator"):
                await asker.verify()
