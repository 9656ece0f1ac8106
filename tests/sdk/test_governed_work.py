"""Reservations, evidence, batches and approvals on a real hub, with real git checkouts."""

import asyncio
import hashlib
import subprocess

import pytest

from squadbus import Refused, blocking
from squadbus.control.governance_actions import Job
from squadbus.sdk.repositories import marks_of
from tests.squad import PATIENCE, eventually, receive, unique

PASSING = b'<testsuite tests="1"><testcase name="one"/></testsuite>'


def git(folder, *arguments):
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
    command = ["git", "-C", folder, *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def repository(folder):
    (folder / "src").mkdir(parents=True)
    (folder / "src/app.py").write_text(str(folder))
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "First")
    git(folder, "commit", "--allow-empty", "-m", "Second")
    return folder


async def test_a_path_is_held_across_clones_and_worktrees_but_not_in_other_repositories(squad, tmp_path):
    origin, unrelated = repository(tmp_path / "origin"), repository(tmp_path / "unrelated")
    git(tmp_path, "clone", origin, "clone")
    git(tmp_path / "clone", "remote", "remove", "origin")
    git(tmp_path, "clone", "--depth", "1", origin.as_uri(), "shallow")
    git(origin, "worktree", "add", tmp_path / "worktree")
    (tmp_path / "link").symlink_to(origin / "src")
    async with squad.alice.connect(unique("one")) as one, squad.alice.connect(unique("two")) as two:
        async with await one.reserve(".", folder=origin / "src") as held:
            assert held.reservation.paths == ("src/**",)
            for checkout in ("clone", "shallow", "worktree"):
                assert (await two.reservation_on(tmp_path / checkout / "src/new.py")).holder == one.name
                with pytest.raises(Refused, match=one.name):
                    await two.reserve("**/*.py", folder=tmp_path / checkout)
            assert await two.reservation_on(tmp_path / "link/app.py")
            for free in (unrelated / "src/app.py", origin / "README.md", tmp_path / "loose.txt"):
                assert await two.reservation_on(free) is None
        await (await two.reserve("**/*.py", folder=origin)).release()


async def test_spellings_of_one_remote_mark_one_repository(tmp_path):
    urls = [
        "git@Forge.example:acme/app.git",
        "https://token@forge.example/acme/app/",
        "ssh://forge.example:22/acme/app",
    ]
    marks = []
    for number, url in enumerate(urls):
        git(tmp_path, "init", str(number))
        git(tmp_path / str(number), "remote", "add", "origin", url)
        marks.append(set(await marks_of(tmp_path / str(number))))
    assert len(set.intersection(*marks)) == 1


async def test_a_reservation_renews_itself_and_ends_when_its_holder_goes(squad):
    name, holder = unique("db"), unique("holder")
    async with squad.alice.connect(unique("other")) as other:

        async def row():
            return next((one for one in await other.reservations() if name in one.resources), None)

        async def is_renewed():
            return (await row()).expires > held.reservation.expires

        async def is_gone():
            return await row() is None

        async with squad.alice.connect(holder) as agent:
            held = await agent.reserve(resources=name, lease=6)
            await eventually(is_renewed)
        await eventually(is_gone)
        async with await other.reserve(resources=name) as taken:
            assert taken.fence > held.fence
    async with squad.alice.connect(holder) as agent:
        assert "its lease ran out" in (await receive(agent))[0].text


async def test_a_governed_batch_from_a_file_runs_to_its_end_and_verifies(squad, tmp_path):
    folder, batch = repository(tmp_path), unique("release")
    (folder / "junit.xml").write_bytes(PASSING)
    bob = await squad.member()
    async with squad.alice.connect() as alice, bob.connect("coder") as coder, bob.connect("judge") as judge:
        (folder / "jobs.yaml").write_text(
            "- {key: fix, title: Fix, files: src/app.py, evidence: [commit, file, test_report],\n"
            f"   checker: {judge.name}}}\n"
            "- {title: Ship, after: fix, approval: true, deadline: 2099-01-01}\n"
        )
        fix, ship = (await alice.offer_batch(batch, folder / "jobs.yaml")).ids
        shipping = asyncio.create_task(judge.claim(batch=batch, wait=60))
        waiting = asyncio.create_task(coder.claim(mine=True, wait=60))
        await alice.dispatch(batch, coder.name)
        claim = await waiting
        assert [file.name for file in claim.attachments] == ["app.py"]
        git(folder, "commit", "--allow-empty", "-m", "Fix")
        with pytest.raises(Refused, match="not a commit"):
            await claim.complete(evidence=["commit:--all"], folder=folder)
        await claim.complete(evidence=["commit:HEAD", "file:junit.xml", "test_report:junit.xml"], folder=folder)

        assert (await receive(judge))[0].notice.event == "finished"
        commit, file, report = (await judge.handoff(fix)).proof
        assert (commit.digest, file.digest) == (
            git(folder, "rev-parse", "HEAD"),
            hashlib.sha256(PASSING).hexdigest(),
        )
        assert [chunk async for chunk in judge.read_attachment(report.attachment)] == [PASSING]
        await judge.check(fix, accept=True)
        await alice.approve((await alice.handoff(ship)).approval_id)
        await (await shipping).complete()
        assert (await alice.batch(batch, wait=60)).state == "done"

        await alice.offer_batch(late := unique("late"), [Job("Late", deadline="0.1s")])
        assert (await alice.batch(late, wait=60)).rows[0].result == "its deadline passed"
        assert (await alice.verify()).ok


async def test_the_largest_batch_is_offered_listed_and_cancelled(squad):
    batch = unique("large")
    async with squad.alice.connect(unique("lead")) as lead:
        jobs = [Job(f"Job {n}", key=str(n), to=lead.name, after=(str(n - 1),) if n else ()) for n in range(2000)]
        ids = (await lead.offer_batch(batch, jobs)).ids
        assert tuple(row.id for row in (await lead.batch(batch)).rows) == ids
        assert await lead.cancel_batch(batch) == 2000


def test_a_reservation_is_released_without_await_and_may_be_released_early(squad):
    name = unique("db")
    with blocking.connect(unique("one"), home=squad.alice.home, patience=PATIENCE) as one:
        with one.reserve(resources=name) as held:
            assert held.held
            held.release()
        assert not any(name in row.resources for row in one.reservations())


async def test_a_reservation_covers_a_submodule_but_not_a_worktree_inside_the_checkout(planner, bob, tmp_path):
    outer, library = repository(tmp_path / "outer"), repository(tmp_path / "library")
    git(outer, "-c", "protocol.file.allow=always", "submodule", "add", library, "libs/sub")
    git(outer, "worktree", "add", "libs/tree")
    async with bob.connect("coder") as coder, await planner.reserve("libs/**", folder=outer) as held:
        assert (await coder.reservation_on(outer / "libs/sub/src/app.py")).id == held.id
        assert await coder.reservation_on(outer / "libs/tree/src/app.py") is None
        with pytest.raises(Refused, match=r"\[reserved]"):
            await coder.reserve("libs/sub/src/*.py", folder=outer)
