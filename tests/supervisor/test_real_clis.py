"""The four real CLIs against the scripted model, side by side to save time."""

import asyncio
import subprocess
from contextlib import suppress

import psutil
import pytest

from squadbus.supervisor.launch import VENDORS, Budget
from squadbus.supervisor.lifecycle import set_budget, stop, tmux_command
from tests.supervisor.rig import watching
from tests.vendors.connected import asking_shell
from tests.vendors.isolation import isolated
from tests.vendors.model_apis import Fail, Say, Shell, Tool
from tests.vendors.sandbox import ASKING, until

QUIET = "until [ -e finish ]; do sleep 0.2; done"


def long_call(vendor):
    command = f"touch {vendor}; {QUIET}"
    return Tool("exec_command", {"cmd": command, "yield_time_ms": 30_000}) if vendor == "codex" else Shell(command)


async def for_each_vendor(scenario):
    async with watching() as rig:
        await asyncio.gather(*(scenario(rig, vendor, rig.sandbox.models[vendor]) for vendor in VENDORS))


@isolated
async def test_a_prompt_a_freeze_and_a_death_are_each_reported_once():
    async def scenario(rig, vendor, model):
        model.script(asking_shell(vendor, f"touch {vendor}"), Say("done"))
        record = rig.spawn(vendor, vendor=vendor, permissions="ask", tmux=True)
        await rig.reports(record, "at_prompt")
        await rig.samples(2)
        subprocess.run([*tmux_command(record.id), "send-keys", "Enter"], env=rig.sandbox.env, check=True)
        await rig.until(record, lambda status: status.state == "idle" and status.usage.tokens == 220)
        assert (rig.sandbox.project / vendor).exists()

        process = record.process.find()
        process.suspend()
        await rig.reports(record, "stalled")
        process.kill()
        await rig.reports(record, "dead")
        assert [alert["state"] for alert in rig.alerts(record)] == ["at_prompt", "stalled", "dead"]

    await for_each_vendor(scenario)


@isolated
async def test_a_long_quiet_tool_call_is_no_stall_and_usage_is_exact():
    async with watching() as rig:
        records = {}
        for vendor in ("gemini", "opencode", "claude", "codex"):  # The one that waits longest for a tool goes first.
            rig.sandbox.models[vendor].script(long_call(vendor), Say("done"))
            records[vendor] = rig.spawn(vendor, vendor=vendor, stall_seconds=3)
            await until((rig.sandbox.project / vendor).exists, timeout=120)
        await rig.samples(2)
        slow_starts = [rig.alerts(record) for record in records.values()]
        await rig.samples(2)
        assert [rig.alerts(record) for record in records.values()] == slow_starts
        assert {rig.status(record).state for record in records.values()} == {"in_tool"}
        (rig.sandbox.project / "finish").touch()
        usage = {vendor: (await rig.reaches(record, "exited")).usage for vendor, record in records.items()}
    assert {(each.input_tokens, each.output_tokens) for each in usage.values()} == {(200, 20)}
    assert usage["claude"].usd == pytest.approx(200 * 3e-6 + 20 * 15e-6)
    assert usage["codex"].cost == usage["opencode"].cost == "unknown"


@isolated
async def test_deny_runs_nothing_and_waits_for_nobody():
    async def scenario(rig, vendor, model):
        model.script(Shell("touch forbidden"), Say("done"))
        await rig.reaches(rig.spawn(vendor, vendor=vendor, permissions="deny", prompt="--help; $(x) 'q'"), "exited")
        assert model.saw("--help; $(x) 'q'")
        assert not (rig.sandbox.project / "forbidden").exists()

    await for_each_vendor(scenario)


@isolated
async def test_running_out_of_quota_is_told_apart():
    async def scenario(rig, vendor, model):
        model.script(*[Fail()] * 50)
        record = rig.spawn(vendor, vendor=vendor, tmux=vendor == "codex")  # Headless, Codex gives up and exits.
        await rig.reaches(record, "out_of_quota")
        await asyncio.to_thread(stop, rig.store, record)
        await rig.reaches(record, "stopped")

    await for_each_vendor(scenario)


@isolated
async def test_a_spent_budget_suspends_the_agent_until_it_is_raised():
    async with watching() as rig:
        model = rig.sandbox.models["claude"]
        model.usage = (100_000, 400_000)
        model.script(Shell(QUIET), Say("done"))
        record = rig.spawn("spender", vendor="claude")
        assert "$6.30 of a budget of $5.00" in (await rig.reports(record, "over_budget"))["detail"]
        await until(lambda: record.process.find().status() == psutil.STATUS_STOPPED)
        (rig.sandbox.project / "finish").touch()
        rig.restart()
        await rig.samples(2)
        assert len(model.requests) == 1
        set_budget(rig.store, record, Budget(usd=50), rig.status(record))
        await rig.reaches(record, "exited")
        assert len(rig.alerts(record)) == 1

        model.script(Shell("sleep 600"))
        script = rig.spawn("script", command=("sh", "-c", "claude -p go --dangerously-skip-permissions; exit"))
        await rig.reports(script, "over_budget")
        [inner] = [each for each in rig.store.records() if each.parent == script.id]
        await rig.reaches(inner, "over_budget")
        assert not rig.alerts(inner)


@isolated
async def test_agents_that_nobody_registered_are_found_at_their_prompts():
    async def scenario(rig, vendor, model):
        model.script(asking_shell(vendor, "touch x"))
        # Hiding tmux stands for any terminal whose screen the supervisor cannot read.
        command = ["env", "-u", "TMUX", vendor, *ASKING[vendor], *(["--prompt"] if vendor == "opencode" else []), "go"]
        terminal = rig.sandbox.open_terminal(command, env={"OPENCODE_PERMISSION": '{"bash":"ask"}'})
        [record] = await until(lambda: [each for each in rig.store.records() if each.process.pid == terminal.pid])
        assert not (await rig.reports(record, "at_prompt"))["launched"]
        assert [each.vendor for each in rig.store.records()].count(vendor) == 1
        for process in [record.process.find(), *record.process.find().children()]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        await rig.reports(record, "dead")

    await for_each_vendor(scenario)
