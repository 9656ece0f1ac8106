"""Vendor agents when the hub, the daemon or the device's keys are gone."""

from contextlib import closing

from squadbus.adapters import hook
from squadbus.sdk.rotation import rotate_keys
from squadbus.vendors.records import ENDED, load_records
from tests.adapters.stand_in import Device, StandIn, hears, is_gone
from tests.squad import eventually, unique


async def test_it_rejoins_by_itself_when_its_device_has_new_keys(squad):
    async def is_sent():
        return "Stored" in await agent.tool("send_mail", to=peer.name, text="New keys")

    with closing(Device(await squad.member())) as device:
        async with StandIn(device) as agent, squad.alice.connect(unique("peer")) as peer:
            await rotate_keys(device.home)
            await eventually(is_sent)
            await hears(peer, "New keys")


async def test_with_the_hub_and_even_the_daemon_gone_the_last_known_state_holds(own_squad):
    with closing(Device(own_squad.alice)) as device:
        async with StandIn(device) as paused, StandIn(device) as running:
            async with own_squad.alice.connect() as alice, own_squad.alice.connect("later"):
                await alice.pause("later")
                await alice.pause(paused.name)
            await eventually(lambda: paused.record.paused)

            async def holds():
                assert "paused" in await paused.denial()
                assert await running.denial() is None

            own_squad.down()
            await holds()
            killed = device.daemon()
            killed.kill()
            await holds()
            assert device.daemon().pid != killed.pid
            async with StandIn(device, "later", hub_is_up=False) as later:
                assert "paused" in await later.denial()
            device.close()
            (device.home / hook.FOLDER / "log").unlink()
            (device.home / hook.FOLDER / "log").mkdir()  # so that no daemon can be started
            await holds()


async def test_one_that_ends_while_the_hub_is_away_leaves_the_roster_later(own_squad):
    with closing(Device(own_squad.alice)) as device:
        async with StandIn(device):
            async with StandIn(device) as ending:
                async with own_squad.alice.connect("peer") as peer:
                    sent = await peer.send(ending.address, "Left behind")
                own_squad.down()
            await eventually(lambda: load_records(device.home, ENDED))
            own_squad.up()
            async with own_squad.alice.connect("peer") as peer:
                await hears(peer, f"ended without reading {sent.id}")
                await eventually(lambda: is_gone(peer, ending.address))
