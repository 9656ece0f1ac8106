import asyncio
import io

import pytest

from squadbus.adapters.senders import choose
from squadbus.adapters.tools.toolbox import Toolbox
from squadbus.base.errors import Unreachable
from squadbus.bus import files
from squadbus.control.handoff_actions import Complete
from tests.adapters.test_tools import Model
from tests.federation.linked import link_is, refused, share, shared_agents
from tests.squad import eventually, receive, unique


async def test_work_offered_across_the_link_is_owned_and_finished_at_its_home(acme, beta):
    async with shared_agents(acme, beta) as (planner, coder):
        offered = await planner.offer("Fix the build", "It is red", to=coder.abroad)
        (notice,) = await receive(coder)
        assert (notice.sender, notice.notice.about, notice.notice.by) == ("hub@acme", offered.id, planner.abroad)
        claim = await coder.claim(offered.id)
        assert (claim.text, claim.offerer) == ("It is red", planner.abroad)
        assert (await planner.handoff(offered.id)).owner == coder.abroad
        assert (await coder.handoff(offered.id)).owner == coder.name
        await claim.renew()
        await claim.complete("Fixed")
        assert (await offered.outcome()).result == "Fixed"
        with refused("not_shared"):
            await coder.cancel(offered.id)


async def test_a_visitor_sees_only_shared_batches_and_what_is_put_to_it(acme, beta):
    batch, private = unique("open"), unique("private")
    async with shared_agents(acme, beta) as (planner, coder), beta.alice.connect(unique("unshared")) as unshared:
        await share(acme, beta, f"batch:{batch}")
        hidden = [await planner.offer("For anyone here"), await planner.offer("Ours", batch=private)]
        for handoff in hidden:
            with refused("unknown_handoff"):
                await coder.claim(handoff.id)
            with refused("unknown_handoff"):
                await coder.handoff(handoff.id)
            await planner.cancel(handoff.id)
        with refused("not_shared"):
            await coder.claim(batch=f"{private}@acme")
        with refused("not_shared"):
            await unshared.claim(batch=f"{batch}@acme")
        waiting = asyncio.create_task(coder.claim(batch=f"{batch}@acme", wait=60))
        offered = await planner.offer("Open", batch=batch)
        claim = await waiting
        assert (claim.id, claim.batch) == (offered.id, f"{batch}@acme")
        await claim.complete()


async def test_each_squads_pause_holds_across_the_link(acme, beta):
    batch = unique("open")
    async with (
        shared_agents(acme, beta) as (planner, coder),
        acme.alice.connect() as home,
        beta.alice.connect() as away,
    ):
        await share(acme, beta, f"batch:{batch}")
        await planner.offer("Work", batch=batch)
        await away.pause(coder.name)
        with refused("paused"):
            await coder.claim(batch=f"{batch}@acme")
        await away.resume(coder.name)
        claim = await coder.claim(batch=f"{batch}@acme", wait=60)

        await home.pause(batch=batch)
        await eventually(lambda: coder.squad.pauses_on(coder.name, claim.batch))
        assert coder.pauses == [] and coder.squad.pauses_on(coder.name, batch) == []
        await home.resume(batch=batch)
        try:
            assert (await home.pause()).agents[coder.abroad] == "unenforceable"
        finally:
            await home.resume()
        await claim.checkpoint()
        await claim.complete()
        assert (await home.pause(coder.abroad)).agents == {coder.abroad: "unenforceable"}


async def test_a_partition_never_gives_two_owners(acme, beta, cable):
    batch = unique("open")
    async with shared_agents(acme, beta) as (planner, coder), acme.alice.connect(unique("local")) as local:
        await share(acme, beta, f"batch:{batch}")
        offered = await planner.offer("Work", batch=batch, lease=2, attempts=2)
        claim = await coder.claim(offered.id)
        cable.cut()
        second = await local.claim(batch=batch, wait=60)
        assert second.fence > claim.fence and not claim.held
        async with beta.alice.connect(coder.session.me.agent, patience=0.5) as impatient:
            with pytest.raises(Unreachable, match="link to acme"):
                await impatient.claim(batch=f"{batch}@acme")
        cable.mend()
        await link_is("up", beta, acme)
        with refused("stale_fence"):
            await coder.do(Complete(claim.id, claim.fence, "late"))
        await second.complete("in time")
        assert (await planner.handoff(offered.id)).result == "in time"


async def test_files_cross_with_the_work_and_with_its_result(acme, beta):
    async def attach(agent, content):
        return (await files.upload(agent.session, io.BytesIO(content).read, "file", "text/plain"),)

    async def read(agent, attachments):
        return b"".join([part async for part in files.download(agent.session, attachments[0])])

    async with shared_agents(acme, beta) as (planner, coder):
        offered = await planner.offer("Fix it", to=coder.abroad, attachments=await attach(planner, b"spec" * 100_000))
        claim = await coder.claim(offered.id)
        assert await read(coder, claim.attachments) == b"spec" * 100_000
        await claim.complete("Fixed", attachments=await attach(coder, b"patch"))
        assert await read(planner, (await offered.outcome()).result_attachments) == b"patch"


async def test_both_histories_show_and_verify_what_crossed(acme, beta):
    async with shared_agents(acme, beta) as (planner, coder):
        sent = await planner.send(coder.abroad, "For the record")
        offered = await planner.offer("Work", to=coder.abroad)
        await (await coder.claim(offered.id)).complete()
        assert [(one.sender, one.to) for one in await planner.history(id=sent.id)] == [(planner.name, coder.abroad)]
        arrived = await eventually(lambda: coder.history(id=sent.id))
        assert [(one.sender, one.to) for one in arrived] == [(planner.abroad, coder.name)]
        assert (await planner.history(about=offered.id))[-1].sender == coder.abroad
    for squad in (acme, beta):
        squad.alice.json("verify")


async def test_the_mcp_tools_reach_across_the_link(acme, beta):
    batch = unique("open")
    async with shared_agents(acme, beta) as (planner, coder), Toolbox(coder) as toolbox:
        model = Model(coder, toolbox)
        choose(coder.home.path, "alice@acme", "allowed")
        await share(acme, beta, f"batch:{batch}")
        assert planner.abroad in await model("who")
        await model("send_mail", to=planner.abroad, text="Hello")
        await (await receive(planner))[0].reply("There is work")
        assert planner.abroad in await model("read_mail", wait=20)
        offered = await planner.offer("Work", batch=batch)
        assert offered.id in await model("claim_work", batch=f"{batch}@acme")
        await model("finish_work", id=offered.id)
        assert (await offered.outcome()).state == "done"
