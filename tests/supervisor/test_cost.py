"""What is counted, against what the scripted model served to the real CLIs and what they say themselves."""

import asyncio
import json
import time

import psutil
import pytest

from squadbus.base.errors import Refused
from squadbus.supervisor.launch import VENDORS, Budget
from squadbus.supervisor.lifecycle import set_budget
from tests.supervisor.rig import watching
from tests.vendors import model_apis
from tests.vendors.connected import Gate
from tests.vendors.isolation import isolated
from tests.vendors.model_apis import Say, Shell, Tool
from tests.vendors.sandbox import until

WAIT = "until [ -e finish ]; do sleep 0.1; done"
CODEX_AGENT_TOOLS = ("spawn_agent", "wait_agent", "close_agent")


def served(model):
    return len(model.requests) * sum(model.usage)


def rewrite_replies(monkeypatch, path, change):
    api = model_apis.api_for(path)
    write = api.write
    monkeypatch.setattr(api, "write", lambda *given: map(change, write(*given)))


def in_codex_namespace(event):
    for tool in CODEX_AGENT_TOOLS:
        event = event.replace(f'"name": "{tool}"', f'"namespace": "multi_agent_v1", "name": "{tool}"')
    return event


def delegation(vendor, **more):
    """The steps with which a model has a subagent do a task, to its end."""
    task = {"description": "helper", "prompt": "CHILD"}

    def child(request):
        return json.loads(request.results[0])["agent_id"]

    return {
        "claude": [Tool("Agent", task | {"subagent_type": "general-purpose", "run_in_background": False})],
        "codex": [
            Tool("spawn_agent", {"message": "CHILD"} | more),
            lambda request: Tool("wait_agent", {"targets": [child(request)]}),
            lambda request: Tool("close_agent", {"target": child(request)}),
        ],
        "gemini": [Tool("invoke_agent", {"agent_name": "generalist", "prompt": "CHILD"})],
        "opencode": [Tool("task", task | {"subagent_type": "general"})],
    }[vendor]


def script_with_child(model, parent, child):
    def step(request):
        steps = child if "user" in request.roles_of("CHILD") else parent
        chosen = steps.pop(0) if steps else Say()
        return chosen(request) if callable(chosen) else chosen

    model.script(*[step] * 100)


@isolated
async def test_subagents_are_counted_and_a_resumed_or_forked_past_is_not(monkeypatch):
    rewrite_replies(monkeypatch, "/v1/responses", in_codex_namespace)

    async def scenario(vendor):
        model, child = rig.sandbox.models[vendor], [Shell("true")] * 3
        script_with_child(model, delegation(vendor, fork_context=True), child)
        record = rig.spawn(vendor, vendor=vendor)
        usage = (await rig.reaches(record, "exited")).usage
        assert not child and (usage.tokens, usage.uncounted) == (served(model), 0), vendor
        if vendor in ("claude", "codex"):
            first = json.loads(rig.store.folder(record.id).output.read_text().splitlines()[0])
            fork = ("fork", first["thread_id"]) if vendor == "codex" else ("--resume", record.session, "--fork-session")
            await until(lambda: time.time() > rig.status(record).since + 2)  # Start times are that coarse.
            model.requests.clear()
            usage = (await rig.reaches(rig.spawn("fork-" + vendor, vendor=vendor, command=fork), "exited")).usage
            assert model.saw("CHILD") and (usage.tokens, usage.uncounted) == (served(model), 0), vendor

    async with watching() as rig:
        await asyncio.gather(*map(scenario, VENDORS))


@isolated
async def test_claudes_compaction_and_fast_mode_cost_what_it_says_while_it_still_runs(monkeypatch):
    rewrite_replies(monkeypatch, "/v1/messages", lambda event: event.replace('"input_t', '"speed": "fast", "input_t'))

    calls, steps = [], []

    def answer(request):
        calls.append(request)
        if any("<summary>" in text for _, text in request.messages[-2:]):
            return Say("<summary>So far so good</summary>")
        return step(request) if callable(step := steps.pop(0)) else step

    async with watching() as rig:
        model = rig.sandbox.models["claude"]
        model.usage, rig.sandbox.env["CLAUDE_CODE_AUTO_COMPACT_WINDOW"] = (190_000, 2_000), "200000"
        model.script(*[answer] * 20)
        for name, usd_per_reply in (("claude-opus-4-6", 6), ("claude-opus-4-8", 2)):
            last = Gate(Say())
            calls.clear()
            steps[:] = Shell("true"), Shell("true"), last
            record = rig.spawn(name, vendor="claude", model=name, budget=Budget(usd=500))
            await last.reached()
            await rig.until(record, lambda status: status.usage.tokens == (len(calls) - 1) * 192_000)
            assert rig.status(record).usage.usd == pytest.approx((len(calls) - 1) * usd_per_reply)
            last.open()
            usage = (await rig.reaches(record, "exited")).usage
            printed = rig.store.folder(record.id).output.read_text()
            assert "compact_boundary" in printed
            assert (
                usage.usd
                == json.loads(printed.splitlines()[-1])["total_cost_usd"]
                == pytest.approx(len(calls) * usd_per_reply)
            )


@isolated
async def test_the_cap_stops_a_new_subagent_and_clis_run_through_a_shell():
    async with watching() as rig:
        model = rig.sandbox.models["claude"]

        def dear(_):
            model.usage = (10_000, 100_000)  # $1.53
            time.sleep(1)
            return Shell("true")

        start = Gate(*delegation("claude"))
        script_with_child(model, [start], [dear] * 40)
        record = rig.spawn("parent", vendor="claude")
        await start.reached()
        await rig.until(record, lambda status: status.sources)
        start.open()
        assert (await rig.reaches(record, "over_budget")).usage.usd < 5 + 2 * 1.53

    async with watching(discover=False) as rig:
        model = rig.sandbox.models["claude"]
        model.usage = (10_000, 100_000)
        model.script(*[lambda _: time.sleep(1) or Say()] * 20)
        review = {
            "cmd": "claude -p review --model claude-sonnet-4-5 </dev/null",
            "login": False,
            "yield_time_ms": 30000,
        }
        rig.sandbox.models["codex"].script(*[Tool("exec_command", review)] * 20)
        status = await rig.reaches(rig.spawn("outer", vendor="codex"), "over_budget")
        assert status.nested.usd == pytest.approx(4 * 1.53, abs=1.6) and len(model.requests) <= 6


@isolated
async def test_work_that_cannot_be_counted_is_stopped_and_costs_unknown():
    async with watching() as rig:
        models = rig.sandbox.models
        models["codex"].script(*[Shell(WAIT)] * 20)
        models["opencode"].usage = (0, 0)  # As some providers answer.
        models["opencode"].script(Shell("true"), Shell(WAIT))
        ephemeral = rig.spawn("ephemeral", vendor="codex", command=("--ephemeral",))
        silent = rig.spawn("silent", vendor="opencode")
        script = rig.spawn("script", command=("sh", "-c", "codex exec --ephemeral go; exit"))
        rig.sandbox.env["CLAUDE_CODE_SKIP_PROMPT_HISTORY"] = "1"
        terminal = rig.spawn("terminal", vendor="claude", tmux=True, prompt=None)
        for record in (ephemeral, silent, script, terminal):
            assert "no record of its usage" in (await rig.reports(record, "over_budget"))["detail"]
            status = rig.status(record)
            assert status.usage.plus(status.nested).cost == "unknown"
            await until(lambda record=record: record.process.find().status() == psutil.STATUS_STOPPED)
            with pytest.raises(Refused, match="cannot be counted"):
                set_budget(rig.store, record, Budget(usd=50), status)
        (rig.sandbox.project / "finish").touch()
        set_budget(rig.store, ephemeral, Budget(), rig.status(ephemeral))
        assert (await rig.reaches(ephemeral, "exited")).usage.tokens > 0  # It prints a total as it ends.

        models["claude"].usage = (10_000, 100_000)
        models["claude"].script(*[Shell("sleep 0.5")] * 20)
        capped = rig.spawn("capped", vendor="claude")
        assert "spent $6.12 of a budget of $5.00" in (await rig.reports(capped, "over_budget"))["detail"]
        assert len(models["claude"].requests) == 4 and rig.status(capped).has_ended
