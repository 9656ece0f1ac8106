"""Keys, versions and clocks."""

import subprocess
import sys

import pytest

from squadbus.bus import directory
from squadbus.control.admission_actions import ListDevices, RevokeDevice
from squadbus.identity.home import Home
from squadbus.sdk import rotation
from tests.federation.linked import refused, shared_agents
from tests.squad import eventually, receive


async def test_rotation_keeps_the_name_and_mail_and_shuts_out_the_old_keys(squad):
    bob = await squad.member()
    async with squad.alice.connect(bob.name + "-reader") as reader, bob.connect("coder") as old:
        await old.send(reader.name, "signed with the old key")
        await reader.send(old.name, "sent before the rotation")
        bob.json("keys", "rotate")
        await eventually(lambda: old.session.connection.denied)
        await eventually(lambda: reader.session.trust.revoked_at(old.session.me))
        async with bob.connect("coder") as new:
            assert new.name == old.name and new.session.me.key != old.session.me.key
            assert [message.text for message in await receive(new)] == ["sent before the rotation"]
            await new.send(reader.name, "signed with the new key")
        assert [message.text[-7:] for message in await receive(reader, 2)] == ["old key", "new key"]
    assert sorted(device["revoked_at"] is None for device in bob.json("keys", "list")) == [False, True]


async def test_a_rotation_that_was_cut_short_is_finished_by_the_next(squad, monkeypatch):
    bob = await squad.member()
    with monkeypatch.context() as patch:
        patch.setattr(
            Home,
            "save_profile",
            lambda home, profile, save=Home.save_profile: 1 / (home.path != bob.home) and save(home, profile),
        )
        with pytest.raises(ZeroDivisionError):
            await rotation.rotate_keys(bob.home)
    id = await rotation.rotate_keys(bob.home)
    async with bob.connect() as person:
        assert [device.id for device in await person.do(ListDevices()) if device.revoked_at is None] == [id]


async def test_a_device_is_revoked_by_its_member_or_an_operator_and_alone(squad):
    laptop, carol = await squad.member(), await squad.member()
    desktop = await squad.member(laptop.name)
    lost = rotation.id_of(Home(laptop.home))
    async with carol.connect() as stranger, desktop.connect("coder") as agent, desktop.connect() as person:
        for asker in (stranger, agent):
            with refused("not_operator"):
                await asker.do(RevokeDevice(lost))
        await person.do(RevokeDevice(lost))
        with refused("last_device"):
            await person.do(RevokeDevice(rotation.id_of(person.home)))
        await agent.send(carol.name, "the other device works on")
        assert len(await receive(stranger)) == 1
    with refused("login_refused"):
        async with laptop.connect():
            pass


@pytest.mark.parametrize(("change", "code"), [(-1, "client_too_old"), (+1, "client_too_new")])
async def test_a_client_of_another_protocol_is_told_which_side_to_upgrade(squad, monkeypatch, change, code):
    monkeypatch.setattr(directory, "PROTOCOL", directory.PROTOCOL + change)
    with refused(code):
        async with squad.alice.connect():
            pass


SKEWED = """
import asyncio, sys, time
skew, now, now_ns = int(sys.argv[1]), time.time, time.time_ns
time.time, time.time_ns = lambda: now() + skew, lambda: now_ns() + skew * 10**9
import squadbus
async def main():
    async with squadbus.connect(sys.argv[2], patience=60) as agent:
        claim = await agent.claim(sys.argv[3])
        await claim.renew()
        assert claim.held
        await agent.send(claim.offerer, "on it")
        await claim.complete("done")
asyncio.run(main())
"""


@pytest.mark.parametrize("skew", [-900, 900])
async def test_a_clock_a_quarter_of_an_hour_out_does_no_harm(acme, beta, skew):
    async with shared_agents(acme, beta) as (planner, coder):
        offered = await planner.offer("Work", to=coder.abroad)
        script = [sys.executable, "-c", SKEWED, str(skew), coder.session.me.agent, offered.id]
        subprocess.run(script, env=beta.alice.env, check=True, timeout=120)
        assert (await offered.outcome()).result == "done"
        assert "on it" in [message.text for message in await receive(planner, 2)]


async def test_an_operator_shuts_out_a_lost_device_but_not_the_one_in_use(squad):
    bob = await squad.member()
    [lost] = bob.json("keys", "list")
    assert bob.json("keys", "revoke", lost["id"], status=1)[0]["code"] == "own_device"
    [revoked] = squad.alice.json("keys", "revoke", lost["id"])
    assert (revoked["member"], bool(revoked["revoked_at"])) == (bob.name, True)
    await eventually(lambda: "login_refused" in bob.run("status").stderr)
