"""What the tail and the shared writer rely on, against the real server."""

import asyncio

import pytest

from squadbus import Refused
from squadbus.bus.nats import group_commit, streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.tail import Tail
from squadbus.bus.wire import subjects
from tests.squad import unique


class Scratch:
    def __init__(self, hub):
        self.hub, self.name = hub, unique("scratch")
        self.subject = f"{self.name}.one"

    async def create(self, **settings):
        config = {"name": self.name, "subjects": [f"{self.name}.*"], "allow_direct": True, "allow_atomic": True}
        config["republish"] = {"src": ">", "dest": subjects.live(">")}
        await streams.manage(self.hub, f"STREAM.CREATE.{self.name}", config | settings, timeout=60)

    async def delete(self):
        await streams.manage(self.hub, f"STREAM.DELETE.{self.name}", timeout=60)


@pytest.fixture
async def scratch(squad):
    async with Connection(squad.folder.endpoint()) as hub:
        yield (stream := Scratch(hub))
        await stream.delete()


@pytest.mark.parametrize("is_listening", [True, False])
async def test_a_tail_follows_a_stream_that_was_made_again(scratch, is_listening):
    await scratch.create()
    for _ in range(3):
        await streams.store(scratch.hub, scratch.subject, b"old")
    tail = await Tail.from_now(scratch.hub, scratch.name, scratch.subject)
    assert await tail.read_ready() == []
    if not is_listening:
        tail.close()
    await scratch.delete()
    await scratch.create()
    for data in (new := [b"%d" % number for number in range(5)]):
        await streams.store(scratch.hub, scratch.subject, data)
    with tail if is_listening else Tail(scratch.hub, scratch.name, scratch.subject, 3, tail.landmark) as reader:
        read = []
        while len(read) < len(new):
            read += [stored.data for stored in await reader.read()]
    assert read == new


@pytest.mark.parametrize("settings", [{}, {"max_msg_size": 500}, {"allow_atomic": False}])
async def test_each_frame_of_a_burst_gets_its_own_sequence_or_its_own_refusal(scratch, settings):
    await scratch.create(**settings)
    frames = [b"x" * 1000 if number == 20 else b"%d" % number for number in range(40)]
    storing = [group_commit.store(scratch.hub, scratch.name, scratch.subject, frame) for frame in frames]
    outcomes = dict(zip(frames, await asyncio.gather(*storing, return_exceptions=True), strict=True))
    if "max_msg_size" in settings:
        assert isinstance(outcomes.pop(frames[20]), Refused)
    stored = [one async for one in streams.read_range(scratch.hub, scratch.name, scratch.subject)]
    assert [(one.data, one.sequence) for one in stored] == list(outcomes.items())
    assert any(one.header("Nats-Batch-Id") for one in stored) == (not settings)
