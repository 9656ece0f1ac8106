"""Subagents share their parent's name, but not its mail, its claims or its memory of repeated calls."""

import asyncio

from tests.adapters.model import handoff_id, model_of
from tests.squad import eventually, receive, unique


async def test_a_subagent_reads_only_answers_to_its_own_mail(squad):
    async with model_of(squad.alice) as parent, squad.alice.connect(unique("peer")) as peer:
        helper, other = parent.subagent("a"), parent.subagent("b")
        sent = await peer.send(parent.name, "For the parent")
        await helper("send_mail", to=peer.name, text="Which port?")
        await (await receive(peer))[0].reply("8080")
        answer = await helper("read_mail", wait=20)
        assert "8080" in answer and "parent" not in answer
        assert await other("read_mail") == "No unread mail."
        assert (await peer.delivery(sent.id)).shown is None
        assert "For the parent" in await parent("read_mail")


async def test_two_subagents_never_own_one_handoff(squad):
    batch = unique("b")
    async with model_of(squad.alice) as parent, squad.alice.connect(unique("peer")) as peer:
        offered = {(await peer.offer(title, batch=batch)).id for title in ("One", "Two")}
        helpers = parent.subagent("a"), parent.subagent("b")
        first, second = map(handoff_id, await asyncio.gather(*(one("claim_work", batch=batch) for one in helpers)))
        assert {first, second} == offered
        for tool in ("claim_work", "finish_work"):
            assert "already_claimed" in await helpers[1].refused(tool, id=first)
        await helpers[0]("finish_work", id=first)
        await parent("finish_work", id=second)


async def test_a_parent_and_its_subagent_each_hear_once_that_the_subagents_claim_is_lost(squad):
    async with model_of(squad.alice) as parent, squad.alice.connect(unique("peer")) as peer:
        helper, offered = parent.subagent("a"), await peer.offer("One", batch=unique("b"))
        await helper("claim_work", id=offered.id)
        await peer.cancel(offered.id)
        await eventually(lambda: not parent.toolbox.work.owned)
        for caller in (parent, helper):
            assert "claim_lost" in await caller.refused("status")
            await caller("status")
