"""Governed work from the command line."""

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
