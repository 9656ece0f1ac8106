"""The next morning: `report` and `why`."""

import subprocess

import pytest

from squadbus.bus.wire.frames import now_ms
from squadbus.bus.wire.history import Record
from squadbus.control.rows import Handoff
from squadbus.supervisor.spending import Totals, report_spending
from squadbus.supervisor.usage import Usage
from squadbus.views.report import Wait, load_report, sum_up, waits_of
from tests.squad import eventually, unique

COMMIT = "ab12" * 10


async def a_night(squad):
    """A merged task, one finished with a commit as evidence, one that was stuck for a while, and one that still is."""
    batch, path = unique("night"), f"src/{unique('billing')}.py"
    async with squad.alice.connect() as alice, squad.alice.connect(unique("coder")) as coder:
        titles = "Add billing", f"Think about {path}", "Ask | @everyone [x](https://evil.example)", "Never started"
        merged, answered, stuck, _ = [await alice.offer(title, batch=batch) for title in titles]
        data = {"schema": "squadbus.work/1", "branch": f"squadbus/{batch}", "commit": COMMIT, "paths": [path]}
        await (await coder.claim(merged.id)).complete("Added", data=data)
        await (await coder.claim(answered.id)).block("Which currency?")
        await alice.retry(answered.id, text="Euros")
        await (await coder.claim(answered.id)).complete("Thought")
        await (await coder.claim(stuck.id)).block("No <b>access</b>\nto the database")
        approval = await coder.request_approval("Deploy", {"task": merged.id})
        await alice.approve(approval.id)
        spent = Usage(1000, 200, usd=1.5)
        await report_spending(coder, Totals(batch, coder.name, spent, "claude", {merged.id: spent}), Usage())
    return batch, path, merged.id, answered.id, stuck.id, approval.id, coder.name


async def test_a_report_says_what_merged_what_is_stuck_what_waited_and_what_it_cost(squad):
    batch, _, merged, answered, stuck, approval, coder = await a_night(squad)
    [report] = squad.alice.json("report", "--batch", batch)
    assert [(task["id"], task["commit"]) for task in report["merged"]] == [(merged, COMMIT)]
    assert [(task["id"], task["usage"]) for task in report["done"]] == [(answered, None)]
    assert [(task["id"], task["result"][:9]) for task in report["stuck"]] == [(stuck, "No <b>acc")]
    assert report["open"] == {"offered": 1}
    assert {wait["about"]: wait["is_over"] for wait in report["waits"]} == {
        answered: True,
        approval: True,
        stuck: False,
    }
    costs = {key: {name: usage["usd"] for name, usage in sums.items()} for key, sums in report["cost"].items()}
    assert costs == {"task": {merged: 1.5}, "agent": {coder: 1.5}, "vendor": {"claude": 1.5}, "member": {"alice": 1.5}}

    async with (await squad.member()).connect("private") as another_members:
        await another_members.request_approval("Read my diary", kind="permission")
    [lately] = squad.alice.json("report", "--since", "now")
    assert lately["merged"] == [] and stuck in [task["id"] for task in lately["stuck"]]
    whole = squad.alice.run("report", "--full").stdout
    assert merged in whole and "diary" not in whole
    text = squad.alice.run("report", "--batch", batch).stdout
    assert "1 merged, 1 done without a merge, 1 stuck, 1 offered" in text and "$1.50" in text and "$0.00" not in text
    markdown = squad.alice.run("report", "--batch", batch, "--markdown").stdout
    assert f"| {merged} | {COMMIT[:10]} |" in markdown
    assert not any(live in markdown for live in ("<b>", "@everyone", "[x](", "https://", "Ask |"))


async def test_why_takes_a_handoff_a_commit_and_a_path(squad):
    _, path, merged, *_ = await a_night(squad)
    for subject in (merged, COMMIT[:8], path, path.removeprefix("src/")):
        [chain] = squad.alice.json("why", subject)
        assert [(step["record"]["about"], step["record"]["event"]) for step in chain["steps"]] == [
            ([merged], "done"),
            ([merged], "offered"),
        ], subject
        assert chain["person"] == "alice"
    assert squad.alice.json("why", "src/never.py", status=1)[0]["code"] == "nothing_recorded"


async def test_a_commit_given_as_evidence_is_found_by_its_id_its_branch_and_its_files(squad, tmp_path):
    def git(*arguments):
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout.strip()

    async with squad.alice.connect(unique("coder")) as coder:
        claim = await coder.claim((await coder.offer("Fix the tax")).id)
        (tmp_path / "tax.py").write_text("RATE = 0.25\n")
        for step in (["init", "-b", "fix-tax"], ["add", "."], ["commit", "-m", "Fix the tax"]):
            git(*step)
        await claim.complete(evidence=["commit:HEAD"], folder=str(tmp_path))
    commit = git("rev-parse", "HEAD")
    for subject in (commit, "fix-tax", "tax.py"):
        assert claim.id in squad.alice.run("why", subject, cwd=tmp_path).stdout, subject
    assert claim.id in squad.alice.run("history", commit).stdout


def moved(event, state, time):
    return Record(time, "id", time, "handoff", "alice", event, data={"state": state})


@pytest.mark.parametrize(
    ("state", "checker", "events", "expected"),
    [
        ("blocked", None, [], [(100, 200)]),
        ("blocked", None, [moved("cancelled", "cancelled", 130)], [(100, 130)]),
        ("done", "alice", [moved("finished", "unproven", 110), moved("accepted", "done", 150)], [(110, 150)]),
        ("done", "alice/bot", [moved("finished", "unproven", 110), moved("accepted", "done", 150)], []),
        ("offered", None, [moved("orphaned", "orphaned", 120), moved("reopened", "offered", 120)], []),
    ],
)
def test_only_time_that_a_person_holds_up_is_a_wait(state, checker, events, expected):
    handoff = Handoff("acme-1", state, "Work", "alice", 60, 0, checker=checker)
    assert [(wait.start, wait.end) for wait in waits_of(handoff, state, events, 100, 200)] == expected


def test_waits_that_overlap_count_once():
    waits = [Wait("stuck", "a", "", start, end, True) for start, end in ((0, 4000), (1000, 2000), (9000, 10_000))]
    assert sum_up("acme", None, 0, 10_000, [], waits, []).waited_seconds == 5


async def test_history_leaves_out_routine_records_unless_asked_and_refuses_an_unknown_kind(squad):
    async with squad.alice.connect(unique("busy")) as agent:
        await (await agent.reserve(resources=unique("database"))).renew()
        await eventually(lambda: agent.history(kind="presence", agent=agent.name))

    def seen(*options):
        return {one["event"] or one["kind"] for one in squad.alice.json("history", "--agent", agent.name, *options)}

    assert seen("--all") - seen() == {"presence", "renewed"}
    assert seen("--kind", "Presence") == {"presence"}
    [refusal] = squad.alice.json("history", "--kind", "mails", status=1)
    assert refusal["code"] == "unknown_kind" and "mail, " in refusal["message"]


async def test_a_wait_that_began_before_the_report_counts_until_it_ended(squad):
    async with squad.alice.connect(unique("coder")) as coder:
        claim = await coder.claim((await coder.offer("Stuck on Friday", batch=unique("week"))).id)
        await claim.block("Why?")
        since = (await coder.history(about=claim.id, limit=1))[0].time + 1
        await eventually(lambda: now_ms() > since + 1)
        await coder.cancel(claim.id)
        report = await load_report(coder, since=since, batch=claim.batch)
    assert [(wait.about, wait.start, wait.is_over) for wait in report.waits] == [(claim.id, since, True)]
