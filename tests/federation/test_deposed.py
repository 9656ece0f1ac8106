from squadbus.bus.connection import Connection
from squadbus.bus.frames import Author
from squadbus.control.publisher import Publisher
from tests.federation.linked import refused
from tests.squad import unique


async def test_a_controller_that_thaws_cannot_hide_a_later_pause(squad):
    async with Connection(squad.folder.endpoint()) as hub, squad.alice.connect() as alice:
        frozen, before, batch = Publisher(hub, Author(squad.folder.credential), None), alice.squad, unique("batch")
        await frozen.begin()
        await alice.pause(batch=batch)
        with refused("conflict"):
            await frozen.publish_squad(before)
        assert (await alice.station.directory.refresh()).pauses_on("anyone", batch)
        await alice.resume(batch=batch)
