"""Four members, a real hub and a real remote."""

import hashlib
import json
import re
import time
from contextlib import AsyncExitStack, aclosing

import pytest
from mcp import Client, StdioServerParameters
from mcp.types import Implementation

from squadbus.changes.git import GitRemote
from squadbus.changes.landing import Repository
from squadbus.changes.policy import POLICY_PATH
from squadbus.changes.reviews import ChangeControl, attestations
from squadbus.changes.statement import Origin
from squadbus.identity.home import Home
from tests.changes.world import POLICY, Remote, git, refusal
from tests.squad import SQUADBUS, receive, unique


@pytest.fixture
def remote(tmp_path):
    remote = Remote(tmp_path, POLICY.replace("acme/widgets", unique("acme/widgets")))
    remote.head = remote.commit("fix", {"a": unique("text")})
    remote.repository = Repository(GitRemote(str(remote.bare), tmp_path / "mirrors"))
    return remote


async def member_with(squad, *roles):
    member = await squad.member()
    async with squad.alice.connect() as operator:
        for role in roles:
            await operator.grant(member.name, role)
    return member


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
            assert await causes() == ["rejected"]
            await review.lift("fix")
            assert set(await causes()) == {"stale_head"}
            await review.attest(head, "reviewer", "approve")
        await operator.revoke(rita.name)
        await coder.note("attestation", about=[head], data={"not": "an envelope"})
        assert await causes() == ["revoked", "malformed"]


async def test_a_rejection_follows_the_change_until_an_operator_overrides_it(squad, remote):
    dave, rita, sam, other = [
        await member_with(squad, *roles) for roles in ([], ["reviewer"], ["security"], ["security"])
    ]
    async with AsyncExitStack() as stack:
        agents = [await stack.enter_async_context(each.connect()) for each in (dave, rita, sam, other, squad.alice)]
        driver, review, security, second, operator = (ChangeControl(agent, remote.repository) for agent in agents)
        first = await driver.propose("fix", to=[rita.name, sam.name])
        await security.attest(remote.head, None, "reject", summary="It leaks the key")
        while "It leaks the key" not in (told := (await receive(driver.agent))[0]).text or told.notice:
            pass

        git(remote.work, "commit", "--amend", "-m", "Something new")
        git(remote.work, "commit", "--allow-empty", "-m", "Nothing")
        git(remote.work, "push", "origin", "HEAD:refs/heads/renamed", "+HEAD:fix")
        head = remote.tip("renamed")
        renamed = await driver.propose("renamed")
        assert (await driver.agent.handoff(renamed.requests["security"])).to == sam.name
        await second.attest(head, None, "approve")
        await review.attest(head, None, "approve")
        assert [(each.name, each.lacks[0].code) for each in await driver.open_changes()] == [
            ("fix", "rejected"),
            ("renamed", "rejected"),
        ]
        states = {role: (await driver.agent.handoff(id)).state for role, id in first.requests.items()}
        assert states == {"reviewer": "cancelled", "security": "done"}
        deaf = ChangeControl(driver.agent, remote.repository, hears=lambda member: member != sam.name)
        assert "leaks" not in (await deaf.check("renamed")).causes[0].message

        assert await refusal(second.lift("renamed")) == "no_rejection"
        assert await refusal(second.override("renamed", "I disagree")) == "not_operator"
        assert await refusal(review.close("fix")) == "not_author"
        await driver.close("fix")
        await operator.override("renamed", "The key is a dummy")
        await operator.agent.grant(other.name, "ci")
        await second.attest(head, None, "approve", check="tests")
        landed = await operator.merge("renamed")
        assert "by alice: The key is a dummy" in git(remote.bare, "log", "-1", landed.commit)
        assert (await driver.agent.handoff(renamed.requests["security"])).state == "cancelled"
        assert await driver.open_changes() == []


async def test_a_fix_up_that_its_reviewer_gave_as_her_work(squad, remote):
    dave, rita = await member_with(squad), await member_with(squad, "reviewer")
    async with dave.connect("coder") as coder, rita.connect("bot") as bot:
        driver, review = ChangeControl(coder, remote.repository), ChangeControl(bot, remote.repository)
        asked = await driver.propose("fix", to=[bot.name])
        claim = await bot.claim(asked.requests["reviewer"])
        await claim.add_evidence(f"commit:{remote.head}", folder=str(remote.work.parent))
        assert "self_review" not in [cause.code for cause in (await review.attest(remote.head, None, "approve")).lacks]

        remote.commit("fix", {"a": "her fix-up"}, onto="fix")
        await claim.complete(evidence=["commit:HEAD"], folder=str(remote.work))
        head = remote.commit("fix", {"b": "his last word"}, onto="fix")
        assert await refusal(driver.propose("fix", to=[bot.name])) == "self_review"
        await driver.propose("fix")
        assert "self_review" in [cause.code for cause in (await review.attest(head, None, "approve")).lacks]


async def test_a_release_approval_and_who_may_merge(squad, tmp_path):
    rel = await member_with(squad)
    policy = f'version = 1\nrepository = "{unique("r")}"\nrelease_roles = ["release"]\nchecks = ["tests"]\n'
    policy += f'mergers = ["alice/lander"]\n[holders]\nrelease = ["{rel.name}"]\n[commands]\ntests = "test -e a"\n'
    remote = Remote(tmp_path, policy)
    tip = remote.commit("integration", {"a": "", POLICY_PATH: policy + "# newer"})
    repository = Repository(GitRemote(str(remote.bare), tmp_path / "mirrors"))
    async with squad.alice.connect("lander") as agent, squad.alice.connect("other") as other, rel.connect() as person:
        lander, release = ChangeControl(agent, repository), ChangeControl(person, repository)
        assert await refusal(ChangeControl(other, repository).promote()) == "not_merger"
        assert await refusal(lander.promote()) == "missing"
        await release.attest(tip, None, "reject")
        tip = remote.commit("integration", {"b": ""})
        assert await refusal(lander.promote()) == "rejected"
        await release.attest(tip, "release", "approve")
        landed = await lander.promote()
    assert (landed.approvals, landed.checks_run, remote.tip("main")) == ({"release": rel.name}, ("tests",), tip)


async def test_the_mcp_tool(squad, remote):
    dave, rita = await member_with(squad), await member_with(squad, "reviewer")
    (remote.work / "notes.md").write_text("Read")
    server = StdioServerParameters(command=SQUADBUS, args=["change", "mcp"], env=rita.env, cwd=remote.work)
    async with (
        Client(server, client_info=Implementation(name="codex-mcp-client", version="1")) as client,
        dave.connect("coder") as coder,
        rita.connect("codex", presence=False),
    ):
        asked = await ChangeControl(coder, remote.repository).propose("fix", to=[f"{rita.name}/codex"])
        review = {"commit": remote.head[:7], "verdict": "reject", "summary": "No test", "model": "gpt-5"}
        review["evidence"] = ["notes.md"]
        for wrong, code in [
            ({"role": "security"}, "role_not_granted"),
            ({"commit": "1" * 40}, "unknown_commit"),
            ({"commit": "fix"}, "unknown_commit"),
            ({"evidence": ["../elsewhere"]}, "no_such_file"),
        ]:
            refused = await client.call_tool("attest", review | wrong)
            assert refused.is_error and code in refused.content[0].text
        assert f"signed by {rita.name}/codex" in (await client.call_tool("attest", review)).content[0].text
        [found], request = await attestations(coder, signer=rita.name), await coder.handoff(asked.requests["reviewer"])
    said = found.statement.predicate
    assert (found.statement.commit, request.state) == (remote.head, "done")
    assert said.origin == Origin("self_reported", "gpt-5", hashlib.sha256(request.text.encode()).hexdigest())
    assert [each.sha256 for each in said.evidence] == [hashlib.sha256(b"Read").hexdigest()]


async def test_listing_changes_asks_the_remote_no_more_often_for_more_of_them(squad, remote, tmp_path, monkeypatch):
    async def listed():
        monkeypatch.setenv("GIT_TRACE", str(trace := tmp_path / unique("trace")))
        heads = {each.name: each.head for each in await driver.open_changes()}
        monkeypatch.delenv("GIT_TRACE")
        return heads, len(re.findall("built-in: git (fetch|ls-remote) ", trace.read_text()))

    async with squad.alice.connect(unique("coder")) as coder:
        driver = ChangeControl(coder, remote.repository)
        await driver.propose("fix")
        _, for_one = await listed()
        for name in ("a", "b/c", "gone"):
            remote.commit(name, {"file": name})
            await driver.propose(name)
        remote.commit("a", {"file": "moved"}, onto="a")
        assert await listed() == ({name: remote.tip(name) for name in ("fix", "a", "b/c", "gone")}, for_one)
        assert for_one > 0
        git(remote.bare, "branch", "-D", "gone")
        assert list((await listed())[0]) == ["fix", "a", "b/c"]


async def test_serving_judges_each_change_against_the_merges_before_it(squad, tmp_path):
    policy = f'version = 1\nrepository = "{unique("acme/widgets")}"\nroles = ["reviewer"]\n'
    remote, dave, rita = Remote(tmp_path, policy), await member_with(squad), await member_with(squad, "reviewer")
    repository = Repository(GitRemote(str(remote.bare), tmp_path / "mirrors"))
    async with dave.connect("coder") as coder, rita.connect("bot") as bot, squad.alice.connect() as operator:
        for name, file in (("first", "a"), ("conflicting", "a"), ("last", "b")):
            head = remote.commit(name, {file: unique(name)})
            await ChangeControl(coder, repository).propose(name, merge_when_ready=True)
            await ChangeControl(bot, repository).attest(head, None, "approve")
        async with aclosing(ChangeControl(operator, repository).serve(60)) as results:
            assert [(await anext(results)).change for _ in range(2)] == ["first", "last"]
