"""`squadbus work` as a real process, on a real hub and real repositories, with stand-in agents."""

import json
import os
import signal

import psutil
import pytest

from squadbus.base.process import is_alive
from squadbus.changes.reviews import attestations
from squadbus.supervisor.spending import read_spending
from squadbus.work.log import read_log
from tests.federation.linked import link, share
from tests.sdk.test_telemetry import receiver  # noqa: F401
from tests.squad import SQUADBUS, Member, Squad, eventually
from tests.work.project import CHECK, WRITE_ITS_FILE, Project, ended, git

heavy = pytest.mark.heavy


@pytest.fixture
async def project(squad, tmp_path):
    return Project(await squad.member(), tmp_path)


@pytest.fixture
async def person(project):
    async with project.member.connect(presence=False) as agent:
        yield agent


def is_running(pid):
    return psutil.pid_exists(pid) and is_alive(psutil.Process(pid))


async def next_approval(person):
    async def pending():
        return [approval for approval in await person.approvals() if approval.state == "pending"]

    return (await eventually(pending))[0]


async def in_state(person, batch, title, state):
    async def found():
        return [one async for one in person.handoffs(batch=batch, state=state) if one.title == title]

    return (await eventually(found))[0]


async def test_a_backlog_is_checked_reviewed_and_merged(project, person, tmp_path):
    both_began = tmp_path / "both-began"
    project.script(
        {
            "left": [[["wait_for", str(both_began)], ["write", "shared.txt", "left\n"], ["say", "Left is in."]]],
            "right": [
                [
                    ["run", f"touch {both_began}"],
                    ["wait_for", str(tmp_path / "left-merged")],
                    ["write", "shared.txt", "right\n"],
                ],
                [["write", "shared.txt", "left\nright\n"], ["say", "Both hold."]],
            ],
            "signal": [[["run", f"touch {tmp_path / 'left-merged'}"], ["call", "end_task", {"result": "Signalled."}]]],
            "shaky": [
                [["write", "shaky.txt", "BROKEN\n"]],
                [["write", "shaky.txt", "fine\n"]],
                [["write", "shaky.txt", "good\n"]],
            ],
            "review shaky": [
                [["write", "shaky.txt", "mine\n"], ["say", "Say good.\n**Verdict:** changes"]],
                [["say", "VERDICT: approve"]],
            ],
        }
    )
    (project.path / "shared.txt").write_text("not committed\n")
    before = git(project.path, "status", "--porcelain"), git(project.path, "rev-parse", "main")
    backlog = project.backlog("left", "right", "signal (after: left)", "shaky (after: right)")
    options = ["--acp", project.agent(), "--acp", project.agent(), "--review", project.agent("judge")]
    options += ["--setup", "touch made-by-setup", "--check", f"touch made-by-check; {CHECK}", "--permissions", "allow"]
    report = project.finish(backlog, *options)

    assert report["counts"] == {"merged": 3, "done": 1} and project.merged() == ["left", "right", "shaky"]
    assert git(project.path, "ls-tree", "--name-only", project.branch).split() == ["shaky.txt", "shared.txt"]
    assert (project.show("shared.txt"), project.show("shaky.txt")) == ("left\nright", "good")
    first, failed, requested = project.journal(title="shaky")
    assert len({first["session"], failed["session"], requested["session"]}) == 1
    assert "Both hold." in first["prompt"] and "made-by-setup" in first["files"]
    assert "shaky.txt:BROKEN" in failed["prompt"] and "Say good." in requested["prompt"]
    assert "shared.txt" in project.journal(title="right")[1]["prompt"]
    assert "+fine" in project.journal(title="review shaky")[0]["prompt"]

    shaky = await person.handoff(report["tasks"]["shaky"]["id"])
    assert (shaky.result_data["rounds"], shaky.result_data["paths"]) == (3, ["shaky.txt"])
    assert [proof.digest for proof in shaky.proof] == [git(project.path, "rev-parse", project.branch)]
    rounds = await person.history(kind="round", about=project.batch)
    assert [note.data["cause"] for note in rounds] == ["conflict", "check_failed", "changes_requested"]
    verdicts = await attestations(person, signer=shaky.result_data["reviewer"])
    assert [one.statement.predicate.verdict for one in verdicts[-2:]] == ["reject", "approve"]
    spent = sum(one.usage.usd for one in await read_spending(person) if one.member == person.name)
    assert spent == pytest.approx(0.04 * len(project.journal())) == pytest.approx(report["usage"]["usd"])
    assert {"prompt", "said", "tool", "output"} <= {entry.kind for entry in read_log(project.member.home, shaky.id)}
    assert [mail.data["kind"] for mail in await person.history(kind="mail", to=person.name)] == ["run_finished"]

    assert (git(project.path, "status", "--porcelain"), git(project.path, "rev-parse", "main")) == before
    assert git(project.path, "branch", "--format=%(refname:short)").split() == ["main", project.branch]
    assert len(git(project.path, "worktree", "list").splitlines()) == 1
    assert not any(is_running(entry["pid"]) for entry in project.journal())


async def test_questions_and_requests_wait_for_the_person_while_others_carry_on(project, person, tmp_path):
    outside = tmp_path / "outside"
    project.script(
        {
            "risky": [
                [
                    ["run", f"echo no >{outside}"],
                    ["say", "I was denied."],
                    ["write", "risky.txt", "x"],
                    ["say", "Done."],
                ]
            ],
            "vague": [[["say", "Which colour?\n1. Red\n2. Blue"]], [["run", "date"], ["run", "date"], *WRITE_ITS_FILE]],
        }
    )
    options = project.backlog("risky", "vague", "plain"), "--acp", project.agent(), "--acp", project.agent("two")
    assert project.run(*options, "--detach").returncode == 0
    try:
        request = await next_approval(person)
        assert (request.deed, request.kind) == (f"run: echo no >{outside}", "permission")
        vague = await in_state(person, project.batch, "vague", "blocked")
        await in_state(person, project.batch, "plain", "done")
        shown = project.run("status").stdout
        assert f"approval approve {request.id}" in shown and "Which colour?" in shown and "1 of 3 merged" in shown
        await eventually(lambda: not is_running(project.journal(title="plain")[0]["pid"]))
        await person.deny(request.id, "not there")
        await in_state(person, project.batch, "risky", "done")
        await person.retry(vague.id, text="Blue, please.")
        await person.approve((await next_approval(person)).id, lasting=True)
        await in_state(person, project.batch, "vague", "done")
    finally:
        stopped = project.run("stop", "--json")
    assert json.loads(stopped.stdout)["stopped"] and not outside.exists()
    asked, answered = project.journal(title="vague")
    assert asked["session"] == answered["session"] and "Blue, please." in answered["prompt"]
    assert len(project.journal()) == 4


@heavy
async def test_one_command_founds_a_squad_and_running_it_again_adds_only_what_is_new(tmp_path):
    project = Project(Member("new", tmp_path / "home"), tmp_path / "files")
    (project.path / ".squadbus").mkdir()
    (project.path / ".squadbus/work.toml").write_text(f"acp = {json.dumps(project.agent())}\ncheck = '{CHECK}'\n")
    issues = [{"number": 2, "title": "second", "body": "Depends on #1"}, {"number": 1, "title": "first", "body": ""}]
    try:
        done = project.run("-", "--until-done", input=json.dumps(issues))
        assert done.returncode == 0 and "2 of 2 merged" in done.stdout, done.stdout + done.stderr
        assert project.merged() == ["first (#1)", "second (#2)"]
        git(project.path, "merge", "-q", project.branch)
        git(project.path, "commit", "-q", "--allow-empty", "-m", "Mine")
        project.member.run("down")
        project.finish("-", input=json.dumps([*issues, {"number": 3, "title": "third", "body": "Blocked by #2"}]))
    finally:
        project.member.run("down")
    assert git(project.path, "log", "-2", "--format=%s", project.branch).splitlines() == ["third (#3)", "Mine"]
    assert len(project.journal()) == 3


@heavy
async def test_what_is_missing_is_found_before_any_claim(project, person):
    backlog, path = project.backlog("one"), {"PATH": "/usr/bin:/bin"}
    for options, words in [
        (["--agent", "kimi"], "npm install -g @moonshot-ai/kimi-code"),
        (["--acp", project.agent("one", "logged-out")], "not logged in"),
        (["--acp", "true"], "did not start"),
        (["--acp", project.agent(), "--setup", "echo no network; false"], "no network"),
    ]:
        done = project.run(backlog, *options, env=project.member.env | path)
        assert done.returncode == 1 and words in done.stderr, done.stderr
    assert "has no tasks" in project.run("--batch", "mistyped", "--acp", project.agent()).stderr
    assert "mistyped" not in git(project.path, "branch")
    assert not [handoff async for handoff in person.handoffs(batch=project.batch)]


@heavy
async def test_stuck_work_is_reported_and_kept(project):
    project.script(
        {
            "hopeless": [[["write", "hopeless.txt", "BROKEN\n"], ["say", "Done."]]],
            "lazy": [[["say", "\x1b[31m[bold]It looks fine to me."]]],
            "hides": [[["write", ".gitignore", "mine\n"], ["write", "mine", "x"], ["write", "needs-mine", "x"]]],
        }
    )
    check = f"{CHECK} && {{ ! test -e needs-mine || test -e mine; }}"
    backlog = project.backlog("hopeless", "lazy", "hides", "later (after: hopeless)")
    done = project.run(backlog, "--acp", project.agent(), "--check", check, "--until-done", "--rounds", 2)
    assert done.returncode == 1 and "0 of 4 merged, 1 waiting, 3 stuck" in done.stdout, done.stdout + done.stderr
    assert "\\x1b[31m[bold]It looks fine to me." in done.stdout and "hopeless.txt:BROKEN" in done.stdout
    assert len(project.journal(title="hopeless")) == 2 and project.merged() == []
    assert "clean checkout" in project.journal(title="hides")[1]["prompt"]
    assert "BROKEN" in git(project.path, "log", "-p", f"--branches={project.branch}.*")


@heavy
async def test_out_of_quota_the_task_goes_to_another_vendor(project, person, tmp_path):
    go = tmp_path / "go"
    poor = [["write", "begun.txt", "half\n"], ["fail", -32603, "429: You exceeded your current quota"]]
    project.script({"poor: *": [poor], "*": [[["wait_for", str(go)], *WRITE_ITS_FILE]]})
    options = "--acp", project.agent("poor"), "--acp", project.agent("rich"), "--until-done"
    with project.running(project.backlog("a", "b", "c"), *options) as runner:
        (note,) = await eventually(lambda: person.history(kind="round", about=project.batch))
        go.touch()
        await ended(runner)
    assert note.data["cause"] == "out_of_quota" and project.show("begun.txt") == "half"
    assert [entry["vendor"] for entry in project.journal()].count("poor") == 1
    report = project.finish(project.backlog("d"), "--acp", project.agent("poor"), status=1)
    assert "No vendor can be used" in report["ending"] and report["tasks"]["d"]["state"] == "queued"


@heavy
@pytest.mark.parametrize("cap", ["dollars", "turns", "minutes"])
async def test_caps_end_the_spending(project, cap):
    (project.path / ".squadbus").mkdir()
    settings = {"dollars": "", "turns": "uncounted_turns = 1", "minutes": "turn_minutes = 0.01\nrounds = 1"}
    (project.path / ".squadbus/work.toml").write_text(settings[cap])
    project.script({"b": [[["spend", 25 * (cap == "dollars")], ["think", 600]]]})
    agent = project.agent("one", *["uncounted"] * (cap == "turns"))
    report = project.finish(project.backlog("a", "b"), "--acp", agent, status=1)
    assert project.merged() == ["a"]
    if cap == "minutes":
        assert "stopped after 0.01 minutes" in report["tasks"]["b"]["detail"]
    else:
        assert {"dollars": "of a budget of $20.00", "turns": "1 turns"}[cap] in report["ending"]
        assert report["tasks"]["b"]["state"] == "queued" and len(project.journal()) == 1 + (cap == "dollars")


@heavy
async def test_a_pause_stops_its_processes_and_the_session_is_resumed_with_its_mail(project, person):
    project.script({"long": [[["leave_running"], ["think", 600]], [["call", "who", {}], *WRITE_ITS_FILE]]})
    with project.running(project.backlog("long"), "--acp", project.agent(), "--until-done") as runner:
        (entry,) = await eventually(lambda: project.journal("daemon"))
        await person.pause(person.name)

        async def is_stopped():
            return (await person.who(name=f"{person.name}/{entry['worker']}"))[0].stop == "stopped"

        await eventually(is_stopped)
        assert not is_running(entry["pid"]) and not is_running(entry["daemon"])
        await person.send(entry["worker"], "Use tabs.")
        await person.resume(person.name)
        await ended(runner)
    first, *later = project.journal()
    assert {one["session"] for one in later} == {first["session"]} and any(
        "Use tabs." in one["prompt"] for one in later
    )
    assert entry["worker"] in project.journal("tool")[0]["result"]


@heavy
async def test_after_kill_9_of_an_agent_and_of_the_runner_it_carries_on(project):
    turns = [[["write", "kept.txt", "1\n"], ["die"]], [["leave_running"], ["wait_for", "never"]], WRITE_ITS_FILE]
    project.script({"b": turns})
    options = project.backlog("a", "b"), "--acp", project.agent(), "--check", CHECK
    with project.running(*options) as runner:
        (entry,) = await eventually(lambda: project.journal("daemon"))
        runner.kill()
    report = project.finish(*options)
    assert project.merged() == ["a", "b"] and project.show("kept.txt") == "1" and not is_running(entry["daemon"])
    assert len({one["session"] for one in project.journal(title="b")}) == 1
    assert report["tasks"]["a"]["usage"]["usd"] == pytest.approx(0.04)


@heavy
async def test_a_runner_killed_between_merge_and_done_does_not_merge_twice(project, person, tmp_path):
    project.publish()
    hook, pid = project.remote / "hooks/post-receive", tmp_path / "pid"
    git(project.path, "push", "-q", "origin", f"main:refs/heads/{project.branch}")
    hook.write_text(f'#!/bin/sh\nkill -9 "$(cat {pid})"; rm "$0"\n')
    hook.chmod(0o755)
    options = project.backlog("a"), "--acp", project.agent(), "--remote", "origin"
    with project.running(*options) as runner:
        pid.write_text(str(runner.pid))
        assert await eventually(runner.poll) == -signal.SIGKILL
    await in_state(person, project.batch, "a", "claimed")
    project.finish(*options)
    assert project.merged() == ["a"] and len(project.journal()) == 1


@heavy
async def test_a_stale_fence_cannot_merge(project, person, tmp_path):
    checking, go = tmp_path / "checking", tmp_path / "go"
    wait = f"touch {checking}; until test -e {go}; do sleep 0.05; done"
    check = f'case "$PWD" in */merging) if test -e a.txt; then {wait}; fi; esac'
    with project.running(project.backlog("a"), "--acp", project.agent(), "--check", check, "--until-done") as runner:
        await eventually(checking.exists)
        os.kill(runner.pid, signal.SIGSTOP)
        await person.cancel((await in_state(person, project.batch, "a", "claimed")).id)
        go.touch()
        os.kill(runner.pid, signal.SIGCONT)
        report = await ended(runner)
    assert project.merged() == [] and "lost" in [event["event"] for event in report["events"]]
    assert "a.txt" in git(project.path, "log", "--stat", f"--branches={project.branch}.*")


@heavy
async def test_a_worker_is_never_the_person(project, person):
    command = f"{SQUADBUS} send {person.name} hello"
    project.script({"a": [[["run", command], *WRITE_ITS_FILE]]})
    check = f"! test -e a.txt || {command}"
    project.finish(project.backlog("a"), "--acp", project.agent(), "--allow", f"{SQUADBUS} send", "--check", check)
    senders = [mail.sender for mail in await person.history(kind="mail", to=person.name, text="hello")]
    assert senders == [f"{person.name}/{project.batch}-one-1"] * 3


@heavy
async def test_an_answer_is_not_kept_for_a_worker_that_no_longer_runs(project, person):
    project.script(
        {"a": [[["write", "begun.txt", "1\n"], ["call", "end_task", {"question": "Say which"}]], WRITE_ITS_FILE]}
    )
    report = project.finish(project.backlog("a"), "--acp", project.agent("old"), status=1)
    await person.retry(report["tasks"]["a"]["id"], text="This one.")
    project.finish("--acp", project.agent("new"))
    assert "This one." in project.journal()[1]["prompt"] and project.show("begun.txt") == "1"


@heavy
async def test_a_colleague_takes_work_only_once_they_allow_its_author(squad, project, tmp_path):
    project.publish()
    project.script({"a": [[["write", "begun.txt", "1\n"], ["fail", -32003, "Quota exceeded"]], WRITE_ITS_FILE]})
    project.finish(project.backlog("a"), "--acp", project.agent(), "--remote", "origin", status=1)
    theirs = Project(await squad.member(), tmp_path, project)
    async with theirs.member.connect(presence=False) as colleague:
        with theirs.running("--acp", theirs.agent("two"), "--remote", "origin", "--until-done") as runner:
            question = await next_approval(colleague)
            assert question.kind == "sender" and len(project.journal()) == 1
            await colleague.approve(question.id)
            await ended(runner)
    assert theirs.merged() == ["a"] and theirs.show("begun.txt") == "1"
    assert git(project.remote, "branch", "--format=%(refname:short)").split() == ["main", project.branch]


@heavy
async def test_a_linked_squad_works_on_a_shared_batch(tmp_path):
    with Squad(tmp_path / "acme", "acme") as acme, Squad(tmp_path / "beta", "beta") as beta:
        await link(acme, beta)
        ours = Project(acme.alice, tmp_path)
        ours.publish()
        theirs = Project(await beta.member("eve"), tmp_path, ours)
        jobs = tmp_path / "jobs.csv"
        jobs.write_text("key,title,after\na,a,\nb,b,a\n")
        acme.alice.json("batch", "offer", ours.batch, jobs)
        await share(acme, beta, f"batch:{ours.batch}")
        theirs.member.json("senders", "allow", "alice@acme")
        options = "--batch", f"{ours.batch}@acme", "--acp", theirs.agent(), "--remote", "origin"
        worker = f"eve/{ours.batch}-one-1"
        assert f"squadbus link share acme {worker}" in theirs.run(*options).stderr
        await share(beta, acme, worker)
        report = theirs.finish(*options)
    assert report["counts"] == {"merged": 2} and theirs.merged() == ["a", "b"]


@heavy
async def test_a_reviewer_out_of_quota_leaves_the_work_for_later(project):
    project.script({"poor: *": [[["fail", -32003, "Quota exceeded"]]]})
    options = project.backlog("a", "b"), "--acp", project.agent()
    report = project.finish(*options, "--review", project.agent("poor"), status=1)
    assert report["counts"] == {"queued": 2} and "The reviewer, poor, cannot be used" in report["ending"]
    assert project.finish(*options, "--review", project.agent("rich"))["counts"] == {"merged": 2}


@heavy
async def test_it_waits_while_the_person_has_the_branch_checked_out(project, person, tmp_path):
    go = tmp_path / "go"
    project.script({"a": [[["wait_for", str(go)], *WRITE_ITS_FILE]]})
    with project.running(project.backlog("a"), "--acp", project.agent(), "--until-done") as runner:
        await project.prompted("a")
        assert "1 new task, and 1 known" in project.run(project.backlog("a", "b")).stdout
        git(project.path, "switch", "-q", project.branch)
        go.touch()
        (alert,) = await eventually(lambda: person.history(kind="mail", to=person.name))
        assert "git switch --detach" in alert.text and not git(project.path, "status", "--porcelain")
        git(project.path, "switch", "-q", "main")
        await ended(runner)
    assert project.merged() == ["a", "b"]


@heavy
async def test_a_task_is_one_trace(project, receiver):  # noqa: F811
    options = "--acp", project.agent(), "--review", project.agent("judge"), "--setup", "true", "--check", "true"
    project.finish(
        project.backlog("SECRET"), *options, env=project.member.env | {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
    )
    (task,) = [span for span in receiver.spans() if span.name == "task"]
    steps = {span.name for span in receiver.spans() if span.parent_span_id == task.span_id}
    assert steps >= {"setup", f"invoke_agent {project.batch}-one-1", "check", "review", "merge"}
    assert not any(b"SECRET" in body for body in receiver.bodies["/v1/traces"])


@heavy
async def test_mail_gets_a_turn_and_the_hubs_notices_get_none(project, person, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    project.script(
        {
            "a": [[["say", "Which?"]], [["wait_for", str(second)], *WRITE_ITS_FILE], [["say", "Noted."]]],
            "b": [[["wait_for", str(first)], *WRITE_ITS_FILE]],
        }
    )
    with project.running(project.backlog("a", "b"), "--acp", project.agent(), "--until-done") as runner:
        worker = (await project.prompted("b"))["worker"]
        await person.retry((await in_state(person, project.batch, "a", "blocked")).id, text="This.")
        await eventually(lambda: person.history(kind="notice", to=f"{person.name}/{worker}"))
        first.touch()
        await project.prompted("a", 2)
        await person.send(worker, "Use tabs.")
        second.touch()
        await ended(runner)
    assert [entry["title"] for entry in project.journal()] == ["a", "b", "a", "a"]
    assert ["mail" in entry["prompt"] for entry in project.journal()] == [False, False, False, True]


@heavy
async def test_a_stopped_task_goes_back_to_the_worker_that_has_its_session(project):
    project.script({"a": [[["think", 600]], WRITE_ITS_FILE]})
    with project.running(project.backlog("a"), "--acp", project.agent("mine")) as runner:
        first = await project.prompted("a")
        runner.send_signal(signal.SIGINT)
        assert (await ended(runner))["counts"] == {"queued": 1} and not is_running(first["pid"])
    project.finish("--acp", project.agent("other"), "--acp", project.agent("mine"))
    assert project.journal()[1]["session"] == first["session"]


@heavy
async def test_a_batch_outlives_its_branch_but_needs_its_predecessors_code(squad, project, tmp_path):
    project.publish()
    theirs = Project(await squad.member(), tmp_path, project)
    project.finish(project.backlog("a"), "--acp", project.agent())
    git(project.path, "merge", "-q", "--squash", project.branch)
    git(project.path, "commit", "-qm", "All of it")
    git(project.path, "branch", "-D", project.branch)
    assert project.finish(project.backlog("a", "b (after: a)"), "--acp", project.agent())["counts"] == {"merged": 2}

    refused = project.member.run("work", "stop", cwd=theirs.path)
    assert refused.returncode == 1 and f"--batch: {project.batch}" in refused.stderr

    theirs.member.json("senders", "allow", project.member.name)
    report = theirs.finish(project.backlog("b", "c (after: b)"), "--acp", theirs.agent(), status=1)
    assert "is not in this clone" in report["tasks"]["c"]["detail"] and len(project.journal()) == 2


@heavy
async def test_a_push_that_the_remote_declines_leaves_the_task_stuck(project):
    project.publish()
    git(project.path, "push", "-q", "origin", f"main:refs/heads/{project.branch}")
    hook = project.remote / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho It holds a secret; exit 1\n")
    hook.chmod(0o755)
    report = project.finish(project.backlog("a"), "--acp", project.agent(), "--remote", "origin", status=1, timeout=60)
    assert "It holds a secret" in report["tasks"]["a"]["detail"]
