"""Real git repositories, reached as a plain remote and through the GitHub stand-in."""

import os
import shlex
import subprocess

import pytest

from squadbus.base.errors import Refused, Unreachable
from squadbus.changes.git import GitRemote, LocalRepository
from squadbus.changes.landing import Repository
from squadbus.changes.policy import POLICY_PATH
from squadbus.changes.protect import protect
from tests.changes.world import POLICY, Remote, everything, git, lookup, refusal, signed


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


async def test_a_change_that_conflicts_may_not_merge(remote, either):
    repository, name = either
    approved = lookup(everything(remote.commit("fix", {"a": "1"})))
    remote.commit("integration", {"a": "2"})
    assert [cause.code for cause in (await repository.check(name, approved)).decision.causes] == ["merge_conflict"]


async def test_a_squash_is_checked_as_merged_and_lands_once(remote, either):
    repository, name = either
    policy = POLICY + 'merge_method = "squash"\n[commands]\ntests = "test -e a -a -e b -a -e needed"'
    remote.commit("integration", {POLICY_PATH: policy})
    remote.commit("fix", {"a": "1"})
    head = remote.commit("fix", {"b": "2"}, onto="fix")
    approved, results = lookup(everything(head, policy=policy)), []

    async def report(policy, commit, check, failure, merges):
        results.append(failure is None)
        if len(results) == 2:
            remote.commit("integration", {"meanwhile": ""})

    assert await refusal(repository.merge(name, approved, report=report)) == "check_failed"
    remote.commit("integration", {"needed": ""})
    landed = await repository.merge(name, approved, report=report)
    assert results == [False, True, True] and landed.checks_run == ("tests",)
    assert git(remote.bare, "log", "-1", "--format=%H %P", "integration").split() == [landed.commit, landed.previous]
    assert remote.tip("fix") == head
    assert await refusal(repository.merge(name, approved)) in ("already_merged", "change_closed")


async def test_a_rejection_that_arrives_while_the_checks_run(remote, plain):
    policy = POLICY + '[commands]\ntests = "true"'
    remote.commit("integration", {POLICY_PATH: policy})
    records = everything(head := remote.commit("fix", {"a": "1"}), policy=policy)

    async def object_meanwhile(*_):
        records.append(signed("sam/bot", "security", head, "reject"))

    assert await refusal(plain.merge("fix", lookup(records), report=object_meanwhile)) == "rejected"


async def test_contents_survive_a_rebase_and_short_ids_are_found(remote, either):
    forge, name = either[0].forge, either[1]
    before = forge.commit(remote.commit("fix", {"a": "1"})[:8], remote.start)
    remote.commit("integration", {"b": "2"})
    assert remote.commit("fix", {"a": "1"}) != before.id
    assert set(before.contents) & set(forge.change(name, "integration").contents)
    remote.commit("fix", {"a": "mended"})
    assert not set(before.contents) & set(forge.change(name, "integration").contents)
    with pytest.raises(Refused, match="unknown_commit"):
        forge.commit("1" * 40, remote.start)


async def test_pushing_a_branch_cannot_redirect_where_changes_land(tmp_path):
    remote = Remote(tmp_path, POLICY + 'branch = "trunk"')
    git(remote.bare, "branch", "--move", "main", "trunk")
    git(remote.bare, "symbolic-ref", "HEAD", "refs/heads/trunk")
    remote.commit("main", {POLICY_PATH: POLICY + 'branch = "main"'})
    repository = Repository(GitRemote(str(remote.bare), tmp_path / "mirrors"))
    assert await repository.branches() == ("trunk", None)
    assert await refusal(repository.promote(lookup([]))) == "no_promotion"


async def test_with_no_remote_only_the_base_moves_and_no_edit_is_touched(tmp_path):
    policy = POLICY + 'branch = "main"'
    work = Remote(tmp_path, policy).work
    repository = Repository(LocalRepository(work, tmp_path / "mirrors"))
    heads = {}
    for name in ("one", "two"):
        git(work, "switch", "-c", name, "main")
        (work / name).write_text("")
        git(work, "add", ".")
        git(work, "commit", "-m", name)
        heads[name] = git(work, "rev-parse", "HEAD")
    await repository.merge("one", lookup(everything(heads["one"], policy=policy)))
    assert not (work / "one").exists() and git(work, "rev-parse", "one") == heads["one"]

    git(work, "switch", "main")
    (work / "one").write_text("unsaved")
    approved = lookup(everything(heads["two"], policy=policy))
    assert await refusal(repository.merge("two", approved)) == "checkout_busy"
    assert (work / "one").read_text() == "unsaved"
    git(work, "stash")
    assert (await repository.merge("two", approved)).commit == git(work, "rev-parse", "HEAD")
    assert (work / "two").exists() and not git(work, "status", "--porcelain")
