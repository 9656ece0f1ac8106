"""The pure rules: the gate, the wake budget, and the waker's view of a failure."""

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from squadbus.adapters.daemon.hook_rules import HookRules, Situation
from squadbus.adapters.daemon.waker import ANSWER_SECONDS, Waker
from squadbus.adapters.tools.news import Headline
from squadbus.base.process import ProcessId
from squadbus.vendors.budget import WakeBudget
from squadbus.vendors.hooks import HOOKS, HookEvent, Reply
from squadbus.vendors.records import AgentRecord, ConnectedRepository, Hosting

NOBODY = ProcessId(2**22 + 1, 0, 0)
KINDS = ["start", "prompt", "before_tool", "permission", "after_tool", "stop", "halt", "compact"]


def record_of(vendor, hosting=None):
    hosting = hosting or Hosting("terminal", NOBODY, NOBODY)
    return AgentRecord(
        name="coder",
        vendor=vendor,
        session="s",
        folder="/",
        place=ConnectedRepository("/"),
        wiring=("", ""),
        hosting=hosting,
        budget=WakeBudget(3),
        hooked=True,
    )


def mail(number):
    return Situation("alice/coder", [Headline(str(number), "message", "bob/peer")])


@given(st.sampled_from(list(HOOKS)), st.lists(st.tuples(st.sampled_from(KINDS), st.booleans())))
def test_whatever_happens_a_paused_agent_runs_no_tool_and_is_given_no_turn(vendor, events):
    hook_rules = HookRules(record_of(vendor), HOOKS[vendor])
    hook_rules.set_paused(True)
    for now, (kind, from_subagent) in enumerate(events):
        reply = hook_rules.answer(
            HookEvent(kind, prompt="go", subagent="helper" if from_subagent else None), mail(now), now
        )
        assert bool(reply.deny) == (kind == "before_tool")
        assert not (reply.keep_going or hook_rules.wants_wake(mail(now + 1)) or hook_rules.calls)


@given(st.lists(st.booleans(), min_size=10, max_size=50))
def test_mail_alone_starts_no_more_turns_than_the_budget_however_it_arrives(arrives_while_idle):
    hook_rules, turns = HookRules(record_of("claude"), HOOKS["claude"]), 0
    for now, is_idle in enumerate(arrives_while_idle):
        text = (
            hook_rules.wake(mail(now), now)
            if is_idle
            else hook_rules.answer(HookEvent("stop"), mail(now), now).keep_going
        )
        if text:
            turns += 1
            hook_rules.answer(HookEvent("prompt", prompt=text), mail(now), now)
    assert turns == 3


def test_a_spent_budget_waits_for_a_person_but_a_slow_exchange_never_spends_it():
    budget = WakeBudget(2)
    assert all(budget.take(now) for now in range(0, 100_000, 1800))
    assert [budget.take(now) for now in (200_000, 200_001, 200_002, 900_000)] == [True, True, False, False]
    budget.refill()
    assert budget.take(900_001)


def test_a_model_that_will_not_read_its_mail_may_stop_in_the_end():
    hook_rules = HookRules(record_of("codex"), HOOKS["codex"])
    assert [bool(hook_rules.answer(HookEvent("stop"), mail(1), 0).keep_going) for _ in range(3)] == [True, True, False]
    assert not hook_rules.wants_wake(mail(1))


def test_after_a_compaction_it_is_reminded_once_of_what_it_owns():
    hook_rules, owner = HookRules(record_of("codex"), HOOKS["codex"]), Situation("alice/coder", owned=["acme-7"])
    contexts = [
        hook_rules.answer(HookEvent(kind), owner, 0).context for kind in ("start", "compact", *["after_tool"] * 2)
    ]
    assert ["acme-7" in (context or "") for context in contexts] == [True, False, True, False]


def test_of_two_calls_with_one_id_the_second_still_counts_as_running():
    hook_rules = HookRules(record_of("gemini"), HOOKS["gemini"])
    for kind in ("before_tool", "before_tool", "after_tool"):
        hook_rules.answer(HookEvent(kind, tool="shell", call_id="shell"), Situation("alice/coder"), 0)
    assert hook_rules.record.tool == "shell"


def test_a_briefing_waits_until_the_agent_is_on_the_bus():
    hook_rules = HookRules(record_of("claude"), HOOKS["claude"])
    assert hook_rules.answer(HookEvent("start"), Situation(), 0).context is None
    assert "acme-7" in hook_rules.answer(HookEvent("after_tool"), Situation("alice/coder", owned=["acme-7"]), 0).context


def test_codex_is_not_asked_to_end_the_turn_as_that_would_void_the_denial():
    written = HOOKS["codex"].write(HookEvent("before_tool"), Reply(deny="no", end_turn=True))
    assert written["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert "continue" not in written


def test_a_subagents_task_is_no_prompt_of_a_persons():
    rules = HookRules(record_of("codex"), HOOKS["codex"])
    assert [bool(rules.wake(mail(number), 0)) for number in range(4)] == [True, True, True, False]
    rules.answer(HookEvent("prompt", prompt="Look into it", subagent="helper"), mail(5), 0)
    assert (rules.record.budget.is_spent, rules.record.state) == (True, "idle")


def test_a_subagents_call_and_prompt_outlast_its_parents_turn():
    rules, states = HookRules(record_of("claude"), HOOKS["claude"]), []
    for kind, subagent in [("before_tool", "helper"), ("permission", "helper"), ("stop", None), ("stop", "helper")]:
        rules.answer(HookEvent(kind, tool="Bash", subagent=subagent), Situation(), 0)
        states.append(rules.record.state)
    assert states == ["working", "waiting", "waiting", "idle"]


def calls_from(rules, *events):
    for started, event in enumerate(events):
        rules.answer(rules.attribute(event), Situation(), 0, started)


def test_where_no_hook_names_a_subagent_a_call_during_a_delegation_is_not_the_parents():
    rules = HookRules(record_of("gemini"), HOOKS["gemini"])
    delegates = HookEvent("before_tool", tool="invoke_agent", call_id="invoke_agent")
    claims = HookEvent("before_tool", tool="mcp_squadbus_claim_work", own_tool="claim_work", arguments={})
    calls_from(rules, claims)
    assert rules.caller_of("claim_work", None, {}) is None
    calls_from(rules, delegates, delegates, claims, claims)
    assert len({rules.caller_of("claim_work", None, {}) for _ in range(2)} - {None}) == 2


def test_of_two_like_calls_with_no_ids_neither_gets_the_parents_mail():
    rules = HookRules(record_of("qwen"), HOOKS["qwen"])
    calls_from(rules, *(HookEvent("before_tool", own_tool="read_mail", subagent=name) for name in (None, "helper")))
    assert None not in [rules.caller_of("read_mail", None, {}) for _ in range(2)]


def test_cursors_documented_events_are_gated_and_continued():
    cursor, common = HOOKS["cursor"], {"conversation_id": "c1", "workspace_roots": ["/project"]}
    call = cursor.read({"hook_event_name": "preToolUse", "tool_name": "MCP:read_mail", **common})
    assert (call.kind, call.session, call.cwd, call.own_tool) == ("before_tool", "c1", "/project", "read_mail")
    assert cursor.write(call, Reply(deny="paused"))["permission"] == "deny"
    stops = [
        cursor.read({"hook_event_name": "stop", "status": status, **common}) for status in ("completed", "aborted")
    ]
    assert [stop.kind for stop in stops] == ["stop", "halt"]
    assert cursor.write(stops[0], Reply(keep_going="mail")) == {"followup_message": "mail"}


@pytest.fixture
def attended(monkeypatch):
    monkeypatch.setattr(Hosting, "is_attended", lambda _: True)


async def test_a_failed_wake_is_visible_and_is_not_sent_again(attended):
    waker = Waker(HOOKS["codex"], record_of("codex"), lambda: None)
    assert waker.is_ready
    await waker.wake("text", 0)
    assert "could not be given the text" in waker.obstacle(ANSWER_SECONDS)
    assert not waker.is_ready
    waker.turn_began()
    assert waker.is_ready
    assert waker.obstacle(ANSWER_SECONDS) is None


def test_an_agent_whose_terminal_has_gone_is_not_woken():
    record = record_of("codex", Hosting("terminal", ProcessId.of(psutil.Process()), NOBODY))
    assert "no terminal" in Waker(HOOKS["codex"], record, lambda: None).obstacle(0)
