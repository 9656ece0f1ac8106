"""Governed work from the command line."""

import subprocess

from tests.squad import unique


def test_a_batch_with_evidence_and_a_checker(squad, tmp_path):
    json, batch, me = squad.alice.json, unique("release"), ("--as", coder := unique("coder"))
    (tmp_path / "jobs.csv").write_text("Key;Title;Evidence;Checker\nfix;Fix it;log;alice\n")
    (tmp_path / "build.log").write_text("green")
    [id] = json("batch", "offer", batch, tmp_path / "jobs.csv", *me)[0]["ids"]
    assert json("dispatch", batch, coder) == [{"id": id, "to": f"alice/{coder}"}]
    fence = json("handoff", "claim", "--mine", *me)[0]["fence"]
    json("handoff", "complete", id, "--fence", fence, "--evidence", f"log:{tmp_path}/build.log", *me)
    assert json("handoff", "check", id, "accept")[0]["state"] == "done"
    table = squad.alice.run("batch", "show", batch).stdout
    assert "1 log" in table and f"Batch {batch} is done" in table


def test_an_approval_and_a_reservation(squad):
    json, me, deed = squad.alice.json, ("--as", unique("coder")), "Drop\x1b[2J it"
    id = json("approval", "request", deed, *me)[0]["id"]
    shown = squad.alice.run("approval", "approve", id).stdout
    assert "is approved by alice" in shown and "\x1b" not in shown
    assert json("approval", "use", id, deed, *me)[0]["state"] == "used"
    take = "reservation", "take", "--resource", unique("db")
    json(*take, *me)
    assert json(*take, status=1)[0]["code"] == "reserved"


def test_pausing_a_batch_that_nobody_has_heard_of_says_so(squad):
    known, mistyped = unique("release"), unique("relase")
    squad.alice.json("handoff", "offer", "Work", "--batch", known, "--to", "alice")
    assert "no work has stopped" not in squad.alice.run("pause", "--batch", known).stderr
    assert "no work has stopped" in squad.alice.run("pause", "--batch", mistyped).stderr
    for batch in (known, mistyped):
        squad.alice.json("resume", "--batch", batch)


def test_work_is_amended_reported_on_returned_and_listed(squad, tmp_path):
    json, run, batch, me = squad.alice.json, squad.alice.run, unique("release"), ("--as", unique("coder"))
    (tmp_path / "jobs.csv").write_text("key,title,checker,after\napi,Write it,alice,\ndocs,Describe it,,api\n")
    json("handoff", "ask", batch, *me)
    api, docs = json("batch", "offer", batch, tmp_path / "jobs.csv")[0]["ids"]
    assert "nothing new" in run("batch", "offer", batch, tmp_path / "jobs.csv", "--skip-existing").stdout
    json("handoff", "amend", api, "--title", "Write the API")
    assert json("handoff", "count", "--batch", batch, *me) == [{"claimable": 1}]
    fence = "--fence", json("handoff", "claim", api, *me)[0]["fence"]
    json("reservation", "take", "--resource", (db := unique("db")), *me)
    json("handoff", "progress", api, "Half way", *fence, *me)
    json("handoff", "evidence", api, f"commit:{'a' * 40}", *fence, *me)
    assert "Half way" in run("batch", "show", batch).stdout and db in run("reservation", "list").stdout
    assert "waits for its checker" in run("handoff", "complete", api, *fence, *me).stdout
    assert db not in run("reservation", "list").stdout
    json("handoff", "check", api, "changes", "--reason", "Add paging")
    assert "under an earlier claim" in run("handoff", "show", api).stdout
    fence = "--fence", json("handoff", "claim", "--mine", *me)[0]["fence"]
    json("handoff", "complete", api, "--result", "It pages", "--branch", "paging", *fence, *me)
    json("handoff", "check", api, "accept", "--reason", "Neat")
    shown = run("handoff", "claim", docs, *me).stdout
    assert "It pages" in shown and "branch paging" in shown
    assert [one["counts"] for one in json("batch", "list") if one["batch"] == batch] == [{"claimed": 1, "done": 1}]
    assert json("batch", "cancel", batch) == [{"cancelled": 1}]


def test_a_claim_is_renewed_released_transferred_blocked_retried_and_cancelled(squad):
    json, me, other = squad.alice.json, ("--as", unique("coder")), unique("tester")
    id = json("handoff", "offer", "Work", "--batch", batch := unique("batch"), "--as", other)[0]["id"]
    fence = "--fence", json("handoff", "claim", id, *me)[0]["fence"]
    assert json("handoff", "renew", id, *fence, *me) == [{"id": id, "lease": 60}]
    assert json("handoff", "transfer", id, "--to", other, *fence, *me)[0]["state"] == "claimed"
    assert json("handoff", "release", id, *fence, *me)[0]["state"] == "offered"
    fence = "--fence", json("handoff", "claim", id, *me)[0]["fence"]
    assert json("handoff", "block", id, "--reason", "Stuck", *fence, *me)[0]["state"] == "blocked"
    assert json("handoff", "retry", id)[0]["state"] == "offered"
    json("handoff", "cancel", id)
    assert [one["state"] for one in json("handoff", "list", "--batch", batch)] == ["cancelled"]


def test_an_agent_is_retired(squad):
    json, name = squad.alice.json, unique("old")
    json("status", "--as", name)
    assert f"alice/{name}" in [one["name"] for one in json("who")]
    json("retire", name)
    assert f"alice/{name}" not in [one["name"] for one in json("who")]


async def test_limits_approvals_and_reservations_are_listed_and_ended(squad, tmp_path):
    bob, json, me = await squad.member(), squad.alice.json, ("--as", "coder")
    json("policy", "set", bob.name, "--spend", 5)
    bob.json("policy", "spent", 2)
    assert [(one["spend"], one["spent"]) for one in json("policy", "list") if one["member"] == bob.name] == [(5, 2)]
    denied, withdrawn = (bob.json("approval", "request", deed, "--kind", "permission", *me)[0]["id"] for deed in "ab")
    assert {denied, withdrawn} <= {one["id"] for one in bob.json("approval", "list")}
    bob.json("approval", "deny", denied)
    bob.json("approval", "withdraw", withdrawn, *me)
    assert bob.json("approval", "show", withdrawn)[0]["state"] == "withdrawn"
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    held = bob.json("reservation", "take", tmp_path / "app.py", *me)[0]
    assert bob.json("reservation", "renew", held["id"], "--fence", held["fence"], *me)[0]["expires"] > held["expires"]
    assert json("reservation", "check", tmp_path / "app.py", status=1)[0]["code"] == "reserved"
    assert bob.json("reservation", "release", *me) == [{"released": [held["id"]]}]
