"""Real git repositories, reached as a plain remote and through the GitHub stand-in."""

import os
import shlex
import subprocess
import time

import pytest

from squadbus.base.errors import Refused, Unreachable
from squadbus.changes.git import GitRemote
from squadbus.changes.github import GitHub
from squadbus.changes.landing import Repository
from squadbus.changes.policy import POLICY_PATH
from squadbus.changes.protect import protect
from tests.changes.github_stand_in import TOKEN, StandIn
from tests.changes.world import POLICY, Remote, everything, git, lookup, signed


@pytest.fixture
def remote(tmp_path):
    return Remote(tmp_path)


@pytest.fixture
def plain(remote, tmp_path):
    return Repository(GitRemote(str(remote.bare), tmp_path / "mirrors"))


@pytest.fixture
def stand_in(remote):
    server = StandIn(remote.bare)
    server.pulls[1] = "fix", "integration"
    yield server
    server.close()
    assert not server.faults


@pytest.fixture
def github(stand_in):
    return Repository(GitHub("acme/widgets", TOKEN, stand_in.url))


@pytest.fixture(params=["plain", "github"])
def either(request):
    """A repository, and what the branch `fix` is called there."""
    return request.getfixturevalue(request.param), {"plain": "fix", "github": "1"}[request.param]


async def refusal(attempt):
    with pytest.raises(Refused) as raised:
        await attempt
    return raised.value.code


async def test_a_change_lands_on_a_base_that_moved_earlier_and_is_promoted(remote, either):
    repository, name = either
    head = remote.commit("fix", {"a": "1"})
    base = remote.commit("integration", {"b": "2"})
    landed = await repository.merge(name, lookup(everything(head)))
    assert git(remote.bare, "log", "-1", "--format=%H %P", "integration").split() == [landed.commit, base, head]
    assert "Approved-by: sam/bot (security)" in git(remote.bare, "log", "-1", "integration")

    assert await refusal(repository.promote(lookup([]))) == "check_absent"
    assert remote.tip("main") == remote.start
    passed = [signed("olga/ci", "ci", landed.commit, check="tests")]
    await repository.promote(lookup(passed, meanwhile=lambda: remote.commit("integration", {"unchecked": ""})))
    assert remote.tip("main") == landed.commit != remote.tip("integration")


async def test_a_force_push_between_check_and_merge(remote, either):
    repository, name = either
    approved = everything(remote.commit("fix", {"a": "1"}))
    force_push = lookup(approved, meanwhile=lambda: remote.commit("fix", {"a": "unreviewed"}))
    assert await refusal(repository.merge(name, force_push)) == "head_moved"
    assert remote.tip("integration") == remote.start
    *_, decision = await repository.check(name, lookup(approved))
    assert {cause.code for cause in decision.causes} == {"author_unknown", "stale_head"}


async def test_the_remote_itself_catches_a_force_push_in_the_middle_of_the_merge(remote, plain):
    head, other = remote.commit("fix", {"a": "1"}), remote.commit("other", {"a": "unreviewed"})
    hook = remote.bare / "hooks" / "pre-receive"
    hook.parent.mkdir()
    hook.write_text(f"#!/bin/sh\necho {other} > refs/heads/fix\n")
    hook.chmod(0o755)
    assert await refusal(plain.merge("fix", lookup(everything(head)))) == "head_moved"
    assert remote.tip("integration") == remote.start


async def test_a_base_that_moves_between_check_and_merge(remote, either):
    repository, name = either
    approved = everything(remote.commit("fix", {"a": "1"}))
    tighten = lookup(approved, meanwhile=lambda: remote.commit("integration", {POLICY_PATH: POLICY + "# stricter"}))
    assert await refusal(repository.merge(name, tighten)) == "base_moved"
    assert await refusal(repository.merge(name, lookup(approved))) == "stale_policy"


async def test_a_change_cannot_loosen_the_policy_that_judges_it(remote, either):
    repository, name = either
    loose = 'version = 1\nrepository = "acme/widgets"\nroles = ["reviewer"]\n'
    head = remote.commit("fix", {POLICY_PATH: loose})
    assert await refusal(repository.merge(name, lookup(everything(head)[:2]))) == "missing"
    assert await refusal(repository.merge(name, lookup(everything(head, policy=loose)))) == "stale_policy"
    await repository.merge(name, lookup(everything(head)))
    assert await refusal(repository.promote(lookup([]))) == "check_absent"


async def test_promotion_never_drops_a_commit(remote, either):
    tip, hotfix = remote.commit("integration", {"a": "1"}), remote.commit("main", {"b": "2"}, onto="main")
    assert await refusal(either[0].promote(lookup(everything(tip)))) == "not_fast_forward"
    assert remote.tip("main") == hotfix


async def test_plain_git_refusals(remote, plain, tmp_path):
    head = remote.commit("fix", {"a": "1"})
    remote.commit("integration", {"a": "2"})
    assert await refusal(plain.merge("fix", lookup(everything(head)))) == "merge_conflict"
    assert await refusal(plain.merge("main", lookup([]))) == "protected_branch"
    assert await refusal(plain.merge("nothing", lookup([]))) == "unknown_branch"
    assert await refusal(plain.merge("a:b", lookup([]))) == "unknown_branch"
    with pytest.raises(Unreachable):
        GitRemote(str(tmp_path / "gone"), tmp_path / "mirrors").tip("main")


async def test_a_direct_push_is_rejected(remote, plain):
    protect(remote.bare, str(os.getuid() + 1), ["integration", "main"])
    head = remote.commit("fix", {"a": "1"})
    for target in ("HEAD:integration", "HEAD:main", ":integration"):
        with pytest.raises(subprocess.CalledProcessError) as raised:
            git(remote.work, "push", "origin", target)
        assert "only the merge gate" in raised.value.stderr
    assert await refusal(plain.merge("fix", lookup(everything(head)))) == "push_rejected"

    protect(remote.bare, str(os.getuid()), ["integration", "main"])
    landed = await plain.merge("fix", lookup(everything(head)))
    with pytest.raises(subprocess.CalledProcessError):
        git(remote.work, "push", "--force", "origin", "HEAD:integration")
    assert remote.tip("integration") == landed.commit


@pytest.mark.heavy
async def test_the_driver_and_the_gate_push_as_different_users(remote, plain):
    protect(remote.bare, str(os.getuid()), ["integration"])
    as_driver = shlex.join(["unshare", f"--map-user={os.getuid() + 1}", "git-receive-pack"])
    git(remote.work, "config", "remote.origin.receivepack", as_driver)
    head = remote.commit("fix", {"a": "1"})
    with pytest.raises(subprocess.CalledProcessError) as raised:
        git(remote.work, "push", "origin", "HEAD:integration")
    assert "only the merge gate" in raised.value.stderr
    assert (await plain.merge("fix", lookup(everything(head)))).commit == remote.tip("integration")


def test_somebody_elses_hook_is_kept(remote):
    hook = protect(remote.bare, "0", ["main"])
    hook.write_text("mine")
    with pytest.raises(Refused, match="hook_exists"):
        protect(remote.bare, "0", ["main"])
    assert hook.read_text() == "mine"


async def test_github_rulesets_statuses_and_paging(remote, stand_in, github):
    first = remote.commit("fix", {"a": "1"})
    remote.commit("fix", {"a": "2"}, onto="fix")
    head = remote.commit("fix", {"a": "3"}, onto="fix")
    stand_in.require("integration", {"context": "squadbus/security"}, {"context": "build", "integration_id": 7})
    stand_in.statuses[head, "squadbus/security"] = stand_in.statuses[head, "build"] = "success"
    stand_in.statuses[head, "tests"] = "success"
    stand_in.runs += [(head, "build", "success", 8), (head, "docs", "failure", 7)]
    driver, reviewer, security, _ = everything(head)

    change, _, decision = await github.check("1", lookup([driver, reviewer]), publish=True)
    assert len(change.commits) == 3 and first in change.commits
    assert [cause.code for cause in decision.causes] == ["missing", "check_absent"]
    assert [stand_in.statuses[head, f"squadbus/{role}"] for role in ("reviewer", "security")] == ["success", "pending"]

    approved = lookup([driver, reviewer, security])
    for conclusion, code in [(None, "check_pending"), ("skipped", "check_failed")]:
        stand_in.runs[2:] = [(head, "build", conclusion, 7)]
        assert await refusal(github.merge("1", approved)) == code
    stand_in.runs[2:] = [(head, "build", "success", 7)]
    assert (await github.merge("#1", approved)).commit == remote.tip("integration")
    assert await refusal(github.merge("1", approved)) == "change_closed"


async def test_github_refusals(remote, stand_in, github):
    stand_in.pulls[2] = "fix", "main"
    remote.commit("fix", {"a": "1"})
    assert await refusal(github.check("2", lookup([]))) == "wrong_base"
    assert await refusal(github.check("3", lookup([]))) == "unknown_change"
    assert github.forge.read(remote.start, "absent") is None
    with pytest.raises(Refused, match="Bad credentials"):
        GitHub("acme/widgets", "wrong", stand_in.url).tip("main")


def test_github_short_rate_limits_are_sat_out_and_long_ones_reported(remote, stand_in, github):
    stand_in.limits = [{"Retry-After": 0}]
    assert github.forge.tip("main") == remote.start
    stand_in.limits = [{"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 3000}]
    with pytest.raises(Refused, match="rate_limited"):
        github.forge.tip("main")
