from squadbus.base.errors import SquadbusError
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire.frames import Author
from squadbus.control.service.publisher import Publisher
from tests.federation.linked import refused
from tests.squad import PATIENCE, eventually, unique


async def test_a_controller_that_thaws_cannot_hide_a_later_pause(squad):
    async with Connection(squad.folder.endpoint()) as hub, squad.alice.connect() as alice:
        frozen, before, batch = Publisher(hub, Author(squad.folder.credential), None), alice.squad, unique("batch")
        await frozen.begin()
        await alice.pause(batch=batch)
        with refused("conflict"):
            await frozen.publish_squad(before)
        assert (await alice.session.directory.refresh()).pauses_on("anyone", batch)
        await alice.resume(batch=batch)


async def test_a_controller_that_thaws_cannot_let_a_revoked_member_back_in(squad):
    bob, accounts = await squad.member(), squad.folder.accounts
    async with bob.connect() as person:
        member_id, endpoint = person.session.me.member_id, person.session.connection.endpoint

    async def is_refused():
        try:
            async with Connection(endpoint):
                return False
        except SquadbusError:
            return True

    async with Connection(squad.folder.endpoint("system")) as system, squad.alice.connect() as alice:
        await alice.revoke(bob.name)
        for _ in range(10):  # the controller's answer to this push races with it in the server
            await system.request("$SYS.REQ.CLAIMS.UPDATE", accounts.member_jwt(member_id).encode(), timeout=PATIENCE)
            await eventually(is_refused)
