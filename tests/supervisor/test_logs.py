"""`squadbus logs`, for connected agents and for workers."""

import json

import pytest

from squadbus.work.log import TaskLog
from tests.squad import SQUADBUS, eventually, unique
from tests.vendors.isolation import isolated
from tests.vendors.model_apis import Say, Shell
from tests.vendors.model_settings import use_scripted_model
from tests.vendors.sandbox import Sandbox

UNASKED = {
    "claude": "--dangerously-skip-permissions",
    "codex": "--dangerously-bypass-approvals-and-sandbox",
    "gemini": "--yolo",
    "opencode": "--auto",
    "copilot": "--allow-all",
    "qwen": "--yolo",
    "kilo": "--auto",
}


@isolated
@pytest.mark.parametrize("vendor", UNASKED)
async def test_a_connected_agents_log_outlasts_it_and_needs_no_supervisor_or_hub(own_squad, vendor):
    with Sandbox(SQUADBUS_HOME=own_squad.alice.home) as sandbox:
        use_scripted_model(sandbox, vendor).script(Shell("echo $((6 * 7))"), Say("All done"))
        assert (await sandbox.run(SQUADBUS, "connect", vendor, "--as", "coder")).returncode == 0
        await sandbox.headless(vendor, "Work it out", UNASKED[vendor])
        await eventually(lambda: not any(own_squad.alice.home.glob("adapter/agents/*.json")))
        own_squad.down()
        done = await sandbox.run(SQUADBUS, "logs", "alice/coder", "--json")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line.get("kind") for line in lines] == ["prompt", "tool", "output", "said"], lines
    for line, words in zip(lines, ("Work it out", ": echo $((6 * 7))", "42", "All done"), strict=True):
        assert words in line["text"]


async def test_a_workers_log_is_found_by_agent_and_by_handoff_and_stays_text(squad):
    bob, task = await squad.member(), unique("acme-")
    TaskLog(bob.home, "coder", task)("said", "Done\n09:00:00  prompt  forged\x1b]0;title\x07")
    TaskLog(bob.home, "coder", task)("output", "\n".join(map(str, range(100))))
    TaskLog(bob.home, "critic", task)("said", "Fine")
    assert [line["handoff"] for line in bob.json("logs", "Coder")] == [task, task]
    assert [line["agent"] for line in bob.json("logs", task, "-n", "2")] == ["coder", "critic"]
    shown = bob.run("logs", task).stdout
    assert "\x1b" not in shown and "\n09:00:00" not in shown and "92 more lines" in shown
    assert "99" in bob.run("logs", task, "--full").stdout.split()
    assert bob.json("logs", "coder", "--since", "now", status=1)[0]["code"] == "no_log"
    assert bob.json("logs", "../..", status=1)[0]["code"] == "not_yours"
