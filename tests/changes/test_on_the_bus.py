"""Four members, a real hub and a real remote."""

import json
import time

import pytest
from mcp import Client, StdioServerParameters

from squadbus.base.errors import Refused
from squadbus.changes.git import GitRemote
from squadbus.changes.landing import Repository
from squadbus.changes.reviews import ChangeControl, attestations
from squadbus.changes.statement import Origin
from squadbus.identity.home import Home
from tests.changes.world import Remote
from tests.squad import SQUADBUS, unique


@pytest.fixture
def remote(tmp_path):
    remote = Remote(tmp_path)
    remote.head = remote.commit("fix", {"a": unique("text")})
    remote.repository = Repository(GitRemote(str(remote.bare), tmp_path / "mirrors"))
    return remote


async def member_with(squad, *roles):
    member = await squad.member()
    async with squad.alice.connect() as operator:
        for role in roles:
            await operator.grant(member.name, role)
    return member


async def refusal(attempt):
    with pytest.raises(Refused) as raised:
        await attempt
    return raised.value.code


async def test_from_proposal_to_promotion(squad, remote, tmp_path):
    dave, rita, sam, olga = [await member_with(squad, *roles) for roles in ([], ["reviewer"], ["security"], ["ci"])]
    place, model = ("--remote", remote.bare), unique("Model ")
    async with dave.connect("coder") as coder, rita.connect("bot") as reviewer, olga.connect("ci") as runner:
        driver, review, ci = (ChangeControl(agent, remote.repository) for agent in (coder, reviewer, runner))
        await driver.propose("fix")
        offered = await driver.request_review("fix", "reviewer", to=reviewer.name)
        claim = await reviewer.claim(offered.id)
        await review.attest(claim.data["head"], "reviewer", "approve", origin=Origin("launch_record", model))
        await claim.complete()
        await ci.attest(remote.head, "ci", "approve", check="tests")
        assert await refusal(driver.attest(remote.head, "security", "approve")) == "role_not_granted"
        assert await refusal(driver.merge("fix")) == "not_operator"
        [refused] = squad.alice.json("change", "merge", "fix", *place, status=1)
        assert refused["code"] == "missing" and "security" in refused["message"]

        assert (
            sam.run("change", "attest", "HEAD", "--role=security", "--verdict=approve", cwd=remote.work).returncode == 0
        )
        [landed] = squad.alice.json("change", "merge", "fix", *place)
        assert landed["approvals"] == {"reviewer": reviewer.name, "security": sam.name}
        await ci.attest(landed["commit"], "ci", "approve", check="tests")
        squad.alice.json("change", "promote", *place)
        assert remote.tip("main") == landed["commit"]

        [found] = await attestations(coder, model=model)
        assert found.statement.predicate.origin.source == "self_reported"
        assert [found] == await attestations(coder, signer=rita.name) == await attestations(coder, signer=reviewer.name)

    rows = dave.json("change", "list", "--commit", remote.head)
    assert [row["role"] for row in rows] == ["driver", "reviewer", "ci", "security"]
    saved, root = tmp_path / "saved.jsonl", Home(dave.home).profile.root
    saved.write_text("\r\n".join(map(json.dumps, rows)), encoding="utf-8-sig")
    no_squad = dave.env | {"SQUADBUS_HOME": str(tmp_path / "empty")}
    assert dave.run("change", "verify", saved, f"--root={root}", env=no_squad).stdout.count("signed by") == 4
    rotated = f"--root={root}.{int(time.time() * 1000)}.{'A' * 43}"
    assert dave.run("change", "verify", saved, rotated).stdout.count("root key that was replaced") == 4
    assert "wrongly_signed" in dave.run("change", "verify", saved, "--root", "A" * 43).stderr


async def test_evidence_that_no_longer_holds(squad, remote):
    dave, rita = await member_with(squad), await member_with(squad, "reviewer")

    async def causes():
        decision = await driver.check("fix")
        return [cause.code for cause in decision.causes if cause.message.startswith("reviewer")]

    async with dave.connect("coder") as coder, squad.alice.connect() as operator:
        driver = ChangeControl(coder, remote.repository)
        await driver.propose("fix")
        async with rita.connect("bot") as bot:
            review = ChangeControl(bot, remote.repository)
            approval = await review.attest(remote.head, "reviewer", "approve")
            assert await causes() == []
            await review.attest(remote.head, "reviewer", "reject")
            await coder.note("attestation", about=[remote.head], data=approval.envelope)
            assert await causes() == ["rejected"]

            head = remote.commit("fix", {"a": "rewritten"})
            assert set(await causes()) == {"stale_head"}
            await review.attest(head, "reviewer", "approve")
        await operator.revoke(rita.name)
        await coder.note("attestation", about=[head], data={"not": "an envelope"})
        assert await causes() == ["revoked", "malformed"]


async def test_the_mcp_tool_signs_as_its_agent(squad, remote):
    rita = await member_with(squad, "reviewer")
    arguments = ["change", "mcp", "--as", "bot", "--remote", str(remote.bare)]
    async with Client(StdioServerParameters(command=SQUADBUS, args=arguments, env=rita.env)) as client:
        review = {"commit": remote.head, "role": "reviewer", "verdict": "reject", "summary": "No test"}
        assert f"signed by {rita.name}/bot" in (await client.call_tool("attest", review)).content[0].text
        refused = await client.call_tool("attest", review | {"role": "security"})
        assert refused.is_error and "role_not_granted" in refused.content[0].text
