"""The merge queue, on real repositories."""

import asyncio

import psutil
import pytest

from squadbus.base.errors import Refused
from squadbus.base.process import is_alive
from squadbus.changes.checks import CleanCheckout
from squadbus.changes.processes import run_command
from squadbus.changes.queue import CheckFailed, Conflict, Merged, MergeQueue, NothingToMerge
from squadbus.changes.reviews import attestations
from squadbus.changes.signing import sign_verdict
from tests.changes.world import git, refusal
from tests.squad import eventually

BRANCH = "squadbus/b"


@pytest.fixture
def folder(tmp_path):
    git(tmp_path, "init", "-b", "main", "--template=", "mine")
    git(tmp_path / "mine", "commit", "--allow-empty", "-m", "Start")
    return tmp_path / "mine"


@pytest.fixture
async def queue(folder):
    queue = MergeQueue(folder, BRANCH)
    await queue.open()
    return queue


def work(folder, files, onto="main"):
    """A commit that no branch has."""
    tree = folder.parent / "worktree"
    git(folder, "worktree", "add", "--detach", tree, onto)
    for name, content in files.items():
        (tree / name).write_text(content)
    git(tree, "add", ".")
    git(tree, "commit", "--allow-empty", "-m", "Work")
    head = git(tree, "rev-parse", "HEAD")
    git(folder, "worktree", "remove", tree)
    return head


async def test_each_task_lands_once_as_one_commit_and_the_checkout_is_untouched(folder, queue):
    (folder / "draft").write_text("mine")
    before = git(folder, "rev-parse", "main"), git(folder, "status", "--porcelain")
    first, second = work(folder, {"b é": "2"}, work(folder, {"a": "1"})), work(folder, {"c": "3"})
    forged = f"Add two\n\nSquadbus-task: {BRANCH} t-2"
    merged, _ = await asyncio.gather(
        queue.merge(first, key="t-1", message=forged), queue.merge(second, key="t-10", message="Add c")
    )
    assert merged == Merged(merged.commit, before[0], ("a", "b é"))
    assert git(folder, "log", "--format=%s by %an", BRANCH).splitlines() == [
        "Add c by Test",
        "Add two by Test",
        "Start by Test",
    ]
    assert before == (git(folder, "rev-parse", "main"), git(folder, "status", "--porcelain"))

    restarted = MergeQueue(folder, BRANCH)
    again = Merged(merged.commit, merged.base, merged.paths, already=True)
    assert await restarted.merged("t-1") == again == await restarted.merge(first, key="t-1", message="Again")
    assert await restarted.merged("t-2") is None
    assert await restarted.landed() == {"t-1": merged.commit, "t-10": await queue.tip()}
    assert isinstance(await restarted.merge(first, key="t-3", message="The same"), NothingToMerge)
    git(folder, "branch", "--force", BRANCH, "main")
    assert await restarted.merged("t-1") is None


async def test_a_conflict_a_failed_check_and_a_guard_each_leave_the_branch_alone(folder, queue):
    tip = (await queue.merge(work(folder, {"a": "1"}), key="t-1", message="Add a")).commit
    conflict = await queue.merge(work(folder, {"a": "2"}), key="t-2", message="Clash")
    assert conflict == Conflict(tip, ("a",), "CONFLICT (add/add): Merge conflict in a")

    (folder / "untracked").write_text("")
    head, check = work(folder, {"b": "2"}), CleanCheckout(folder, "ls; test ! -e a -o ! -e b")
    assert await check(head) is None
    failed = await queue.merge(head, key="t-3", message="Add b", check=check)
    assert isinstance(failed, CheckFailed) and failed.output.startswith("a\nb\n`ls")

    async def stale():
        raise Refused("stale_fence", "Lost")

    assert await refusal(queue.merge(head, key="t-3", message="Add b", guard=stale)) == "stale_fence"
    git(folder, "switch", BRANCH)
    assert await refusal(queue.merge(head, key="t-3", message="Add b")) == "branch_checked_out"
    assert await queue.tip() == tip


async def test_two_machines_share_a_branch_and_the_loser_of_a_race_checks_again(folder, queue, tmp_path):
    await queue.merge(work(folder, {"early": ""}), key="t-0", message="Before there was a remote")
    bare, other = tmp_path / "remote.git", tmp_path / "theirs"
    git(tmp_path, "clone", "--bare", "--single-branch", folder, bare)
    git(tmp_path, "clone", bare, other)
    git(folder, "remote", "add", "origin", bare)
    mine, theirs, checked = MergeQueue(folder, BRANCH, "origin"), MergeQueue(other, BRANCH, "origin"), []
    assert await mine.open() == await theirs.open()

    async def overtaken(commit):
        checked.append(git(folder, "ls-tree", "--name-only", commit).split())
        await theirs.merge(work(other, {"b": ""}), key="t-2", message="Add b")

    merged = await mine.merge(work(folder, {"a": ""}), key="t-1", message="Add a", check=overtaken)
    assert checked == [["a", "early"], ["a", "b", "early"]]
    assert (await theirs.merged("t-1")).commit == merged.commit
    assert {git(each, "rev-parse", BRANCH) for each in (folder, other, bare)} == {merged.commit}
    assert git(bare, "rev-list", "--count", BRANCH) == "4"


async def test_a_review_by_another_agent_of_the_same_member(squad, folder):
    member, queue = await squad.member(), MergeQueue(folder, BRANCH, review=True)
    await queue.open()
    earlier = work(folder, {"a": "1"})
    head = work(folder, {"a": "2"}, earlier)
    async with member.connect("claude") as author, member.connect("codex") as reviewer:

        async def merge(signer, commit, approve):
            verdicts = [await sign_verdict(signer, queue.name, commit, approve, "Read it", model="gpt")]
            check = CleanCheckout(folder, "test -e a")
            return await queue.merge(head, key="t-1", message="Add a", check=check, agent=author, verdicts=verdicts)

        assert await refusal(merge(author, head, True)) == "self_review"
        assert await refusal(merge(reviewer, earlier, True)) == "stale_head"
        assert await refusal(merge(reviewer, head, False)) == "rejected"
        merged = await merge(reviewer, head, True)
        assert f"Approved-by: {reviewer.name} (reviewer)" in git(folder, "log", "-1", BRANCH)
        [record] = await author.history(kind="merge", about=merged.commit)
        assert record.data["independence"] == "agent"
        assert "check" in [each.statement.predicate.check for each in await attestations(author, commit=merged.commit)]


async def test_a_command_is_bounded_and_leaves_nothing_running(tmp_path):
    outcome = await run_command("sleep 600 & echo $! > pid; yes | head -c 3000000; echo end", tmp_path, 60)
    assert outcome.passed and outcome.output.endswith("y\nend") and len(outcome.output) < 20_000
    pid = int((tmp_path / "pid").read_text())
    await eventually(lambda: not psutil.pid_exists(pid) or not is_alive(psutil.Process(pid)))
    assert "did not finish" in (await run_command("sleep 600", tmp_path, 0.05)).output


async def test_a_push_that_the_remotes_hook_declines_is_told_from_one_that_may_pass_later(folder):
    git(folder.parent, "clone", "--bare", folder, "shared.git")
    git(folder, "remote", "add", "origin", folder.parent / "shared.git")
    await (queue := MergeQueue(folder, BRANCH, remote="origin")).open()
    (hook := folder.parent / "shared.git/hooks/pre-receive").write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    assert await refusal(queue.merge(work(folder, {"a": "1"}), key="t-1", message="Add a")) == "push_declined"
