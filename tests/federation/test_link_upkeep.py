"""A link outlasts new keys, a restore and damage, on either side."""

import pytest

from tests.federation.linked import link, link_is, name_of, refused, share
from tests.hub.damage import flip, newest_block
from tests.hub.test_backup import backed_up, lose_hub_and_restore
from tests.hub.test_rekeying import rotate
from tests.squad import Squad, receive, unread

pytestmark = pytest.mark.heavy


@pytest.fixture
async def squads(tmp_path):
    """beta dials. Each shares its `alice/agent`."""
    with Squad(tmp_path / "acme", "acme") as acme, Squad(tmp_path / "beta", "beta") as beta:
        await link(acme, beta)
        for squad, other in ((acme, beta), (beta, acme)):
            async with squad.alice.connect("agent"):
                await share(squad, other, "alice/agent")
        yield acme, beta


async def send(squad, other, text):
    async with squad.alice.connect("agent") as agent:
        await agent.send(f"alice/agent@{name_of(other)}", text)


async def expect(squad, *texts):
    async with squad.alice.connect("agent") as agent:
        assert [message.text for message in await receive(agent, len(texts))] == list(texts)
        assert await unread(agent) == []


async def test_a_renewed_link_keeps_its_shares_and_its_waiting_mail(squads):
    acme, beta = squads
    for rotating, other in ((beta, acme), (acme, beta)):
        async with other.alice.connect("agent") as reader:  # it runs throughout, and must learn the new keys
            await reader.mailbox()
            async with acme.alice.connect() as operator:
                void = (await operator.invite_squad("beta")).code  # the link is down from here
            await link_is("invited", acme, beta)
            await link_is("refused", beta, acme)
            await send(rotating, other, "under the old keys")
            rotate(rotating)
            await send(rotating, other, "under the new keys")
            await reader.send(f"alice/agent@{name_of(rotating)}", "meanwhile")
            await link(acme, beta)
            assert [message.text for message in await receive(reader, 2)] == [
                "under the old keys",
                "under the new keys",
            ]
        await expect(rotating, "meanwhile")
        async with beta.alice.connect() as operator:
            with refused("bad_invite" if rotating is beta else "wrong_squad"):
                await operator.accept_link(void)
    for squad in squads:
        assert len(squad.alice.json("history", "--kind", "mail")) == 6
        assert squad.alice.json("verify")[0]["ok"]


async def test_a_restored_squad_is_linked_as_it_was_and_repeats_no_mail(squads):
    for restored, other in (squads, squads[::-1]):
        await send(restored, other, "before the backup")
        await expect(other, "before the backup")
        async with restored.alice.connect() as operator:
            await operator.invite_squad("gamma")  # it may be used after the backup, so the restore withdraws it
        path = await backed_up(restored)
        for number in range(3):  # its stream comes back shorter than the other squad remembers
            await send(restored, other, f"after the backup {number}")
        await expect(other, *(f"after the backup {number}" for number in range(3)))
        restored.down()
        await send(other, restored, "while it was lost")
        await lose_hub_and_restore(restored, path)

        await send(restored, other, "after the restore")
        await expect(other, "after the restore")
        await expect(restored, "while it was lost")
        async with restored.alice.connect() as operator, other.alice.connect("agent") as visitor:
            assert [one.squad for one in await operator.links()] == [name_of(other)]
            await operator.resume()
            offered = await operator.offer("Work", to=f"{visitor.name}@{name_of(other)}")
            assert (await receive(visitor))[0].notice.about == offered.id
            await (await visitor.claim(offered.id)).complete()


async def test_a_link_carries_on_when_its_stored_position_is_damaged(squads):
    acme, beta = squads
    await send(acme, beta, "before")
    await expect(beta, "before")
    acme.down()
    block = newest_block(acme.folder, "LINK_CURSORS")
    flip(block, block.read_bytes().rindex(b".mail") + len(".mail"))
    acme.up()
    await send(acme, beta, "after")
    await expect(beta, "after")
