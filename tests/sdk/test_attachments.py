import hashlib
import os
import random
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from squadbus import Refused, Unreachable
from squadbus.base.text import UNSAFE_CHARACTER
from squadbus.bus import files
from squadbus.bus.nats import streams
from squadbus.bus.wire import subjects
from squadbus.sdk.attachments import safe_name
from tests.squad import receive, unique


async def content(agent, attachment):
    return b"".join([chunk async for chunk in agent.read_attachment(attachment)])


async def refusal(awaitable):
    with pytest.raises(Refused) as raised:
        await awaitable
    return raised.value.code


@pytest.fixture
async def sender(squad):
    async with squad.alice.connect(unique("sender")) as agent:
        yield agent


async def test_files_of_any_size_reach_another_member(squad, sender, tmp_path):
    sizes = (0, 1, files.CHUNK_BYTES - 1, files.CHUNK_BYTES, 2 * files.CHUNK_BYTES + 1)
    paths = [tmp_path / f"{size}.png" for size in sizes]
    for size, path in zip(sizes, paths, strict=True):
        path.write_bytes(random.Random(size).randbytes(size))
    async with (await squad.member()).connect("reader") as reader:
        await sender.send(reader.name, "Screenshots", attachments=paths)
        (message,) = await receive(reader)
        for attachment, path in zip(message.attachments, paths, strict=True):
            assert (attachment.name, attachment.media_type) == (path.name, "image/png")
            assert attachment.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
            assert await content(reader, attachment) == path.read_bytes()


async def test_an_offer_carries_files_and_can_be_repeated(sender, tmp_path):
    (spec := tmp_path / "spec.md").write_text("Build it")
    terms = {"attachments": spec, "request_id": unique("request"), "batch": unique("batch")}
    offered = await sender.offer("Build", **terms)
    assert (await sender.offer("Build", **terms)).id == offered.id
    claim = await sender.claim(offered.id)
    assert await content(sender, claim.attachments[0]) == b"Build it"


async def test_another_member_can_neither_read_nor_change_a_file(squad, sender):
    attachment = await sender.attach(b"the launch code " * 10, name="secret.txt")
    (subject,) = files.chunk_subjects(attachment)
    async with (await squad.member()).connect() as other:
        connection = other.session.connection
        stored = await streams.fetch(connection, subjects.FILES, {"last_by_subj": subject})
        assert b"launch" not in stored.data
        assert attachment.sha256 not in subject
        guessed = replace(attachment, key=(await other.attach(b"", name="mine")).key)
        assert await refusal(content(other, guessed)) == "attachment_damaged"
        with pytest.raises(Unreachable):
            await streams.store(connection, subject, b"overwritten")
    await streams.store(sender.session.connection, subject, b"even its own member cannot replace it")
    assert await content(sender, attachment) == b"the launch code " * 10


@pytest.mark.parametrize(
    ("lie", "code"),
    [
        ({"sha256": "0" * 64}, "attachment_damaged"),
        ({"size": 3}, "attachment_damaged"),
        ({"size": 2**50}, "attachment_damaged"),
        ({"key": "é"}, "attachment_damaged"),
        ({"location": "*.>"}, "attachment_damaged"),
        ({"location": "never.stored"}, "attachment_missing"),
    ],
)
async def test_a_false_reference_leaves_no_file(sender, tmp_path, lie, code):
    attachment = await sender.attach(b"four", name="four.txt")
    assert await refusal(sender.save_attachment(replace(attachment, **lie), tmp_path)) == code
    assert list(tmp_path.iterdir()) == []


async def test_saving_replaces_nothing_and_stays_in_its_folder(sender, tmp_path):
    folder = tmp_path / "inbox"
    folder.mkdir()
    (folder / "notes.txt").symlink_to(tmp_path / "elsewhere")
    for name in ("notes.txt", "notes.txt", "../../.bashrc", "/etc/passwd", "..", "-rf", "é" * 255):
        path = await sender.save_attachment(await sender.attach(name.encode(), name=name), folder)
        assert (path.parent, path.read_text(), path.stat().st_mode & 0o777) == (folder, name, 0o600)
    assert {"notes-2.txt", "notes-3.txt", "_rf"} < {path.name for path in folder.iterdir()}
    assert list(tmp_path.iterdir()) == [folder]


@given(st.text(min_size=1, max_size=255) | st.text("./\\-~ \n\0\x1b\u202ea😀", min_size=1, max_size=255))
def test_any_name_becomes_one_plain_file_name(name):
    safe = safe_name(name)
    assert 0 < len(os.fsencode(safe)) <= 200
    assert safe[0] not in ".-~ "
    assert not (set(safe) & set("/\\\n\t") or UNSAFE_CHARACTER.search(safe))


async def test_what_cannot_be_attached_is_refused_before_anything_is_sent(sender, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(files.MAX_FILE_BYTES + 1)
    for name, code in {"absent": "bad_file", ".": "bad_file", "pipe": "bad_file", "huge": "too_large"}.items():
        assert await refusal(sender.send(sender.name, "Here", attachments=[tmp_path / name])) == code
    assert await refusal(sender.attach(b"nameless")) == "invalid"
    assert await refusal(sender.attach(b"", name="n" * 256)) == "invalid"
    assert not await sender.has_mail()


async def test_100_megabytes_travel_in_flat_memory(sender, tmp_path):
    with (tmp_path / "large").open("wb") as large:
        large.truncate(100_000_000)
    tracemalloc.start()
    try:
        saved = await sender.save_attachment(await sender.attach(tmp_path / "large"), tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert saved.stat().st_size == 100_000_000
    assert peak < 10_000_000
    saved.unlink()


async def test_the_command_line_sends_lists_and_saves(squad, tmp_path):
    bob, outsider = await squad.member(), await squad.member()
    (log := tmp_path / "build \x1b[2J.log").write_text("error: boom")
    (sent,) = squad.alice.json("send", bob.name, "See the log", "--attach", log)
    shown = bob.run("inbox").stdout
    assert f"squadbus attachment save {sent['id']}" in shown
    assert "\x1b" not in shown
    assert [file["name"] for file in bob.json("attachment", "list", sent["id"])] == [log.name]
    bob.json("attachment", "save", sent["id"], "--to", tmp_path / "saved")
    assert (tmp_path / "saved" / "build _[2J.log").read_text() == "error: boom"
    assert outsider.json("attachment", "save", sent["id"], status=1)[0]["code"] == "unknown_message"
