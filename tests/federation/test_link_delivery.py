"""Whether mail to a linked squad was shown there."""

import msgspec

from squadbus.bus.nats.connection import Connection
from tests.federation.linked import link_is, share, shared_agents
from tests.squad import eventually, receive, unique


async def when(agent, id, holds):
    async def reached():
        return delivery if holds(delivery := await agent.delivery(id)) else None

    return await eventually(reached)


async def test_shown_crosses_and_is_unknown_while_the_other_squad_does_not_say(acme, beta, cable):
    async with shared_agents(acme, beta) as (planner, coder), beta.alice.connect() as operator:
        sent = await planner.send(coder.abroad, "Read me")
        assert (await when(planner, sent.id, lambda delivery: not delivery.shown_unknown)).shown is None
        await receive(coder)
        shown = (await when(planner, sent.id, lambda delivery: delivery.shown)).shown
        assert shown == (await coder.delivery(sent.id)).shown

        cable.cut()
        delivery = await planner.delivery(sent.id)
        assert (delivery.shown, delivery.shown_unknown) == (None, True)
        cable.mend()
        await link_is("up", acme, beta)
        await when(planner, sent.id, lambda delivery: delivery.shown == shown)

        await operator.unshare("acme", coder.name)
        delivery = await planner.delivery(sent.id)
        assert (delivery.shown, delivery.shown_unknown) == (None, True)


async def test_a_linked_hub_learns_of_no_mail_but_its_own(acme, beta):
    channel = unique("#news")
    async with shared_agents(acme, beta) as (planner, coder), Connection(acme.folder.endpoint()) as hub:
        await coder.join_channel(channel)
        await share(acme, beta, channel)
        await share(beta, acme, channel)
        ours = await planner.send(coder.abroad, "Ours")
        others = [await planner.send(channel, "A post"), await coder.send(coder.name, "Private")]
        await receive(coder, 3)
        for sent in (ours, *others):
            await when(coder, sent.id, lambda delivery: delivery.shown)

        async def inquire():
            ids = msgspec.json.encode([sent.id for sent in (ours, *others)])
            return msgspec.json.decode((await hub.request("inquiry.out.beta", ids, timeout=60)).data)

        assert list(await eventually(inquire)) == [ours.id]
