"""The supervisor's pure rules. Nothing here looks at or signals a process."""

import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from squadbus.base.errors import Refused
from squadbus.base.process import ProcessId
from squadbus.supervisor.capacity import RunningLaunch, check_room, cpu_seconds_since, next_load
from squadbus.supervisor.launch import Budget, Spec, WatchedProcess, public_record, settle
from squadbus.supervisor.ownership import Ownership
from squadbus.supervisor.screens import find_prompt, last_lines
from squadbus.supervisor.states import Signs, diagnose, diagnose_end
from squadbus.supervisor.usage import Meter, Span, Spend, Usage, overspent, price
from squadbus.supervisor.usage_file import UsageFile
from squadbus.vendors.claude.transcripts import ClaudeFeed
from squadbus.vendors.codex.transcripts import CodexFeed
from squadbus.vendors.launch import recognise
from squadbus.vendors.opencode.transcripts import OpencodeFeed
from squadbus.vendors.transcripts import Source

CLAUDE = {"vendor": "claude", "model": "m", "permissions": "deny", "prompt": "the secret plan"}


@pytest.mark.parametrize(
    ("signs", "state"),
    [
        ({"phase": "model", "quiet": 10}, "working"),
        ({"phase": "model"}, "stalled"),
        ({"phase": "idle"}, "idle"),
        ({"phase": "idle", "headless": True}, "stalled"),
        ({"phase": "idle", "frozen": True, "quiet": 0}, "stalled"),
        ({"phase": "tool", "frozen": True, "paused": True}, "idle"),
        ({}, "unknown"),
        ({"phase": "tool", "tool": "Bash", "tool_starts_process": True, "tool_process": True}, "in_tool"),
        (
            {"phase": "tool", "tool": "Bash", "tool_starts_process": True, "tool_process": True, "quiet": 4000},
            "stalled",
        ),
        ({"phase": "tool", "tool": "Bash", "tool_starts_process": True}, "stalled"),
        ({"phase": "tool", "tool": "mcp__docs__search"}, "in_tool"),
        ({"phase": "tool", "tool": "mcp__docs__search", "prompts_visible": False}, "stalled"),
        (
            {"phase": "tool", "tool": "Bash", "tool_starts_process": True, "prompts_visible": False, "quiet": 7},
            "at_prompt",
        ),
        ({"phase": "tool", "prompt": "1. Yes"}, "at_prompt"),
        ({"phase": "model", "error": "429 Too Many Requests"}, "out_of_quota"),
        ({"phase": "model", "error": "529 Overloaded"}, "api_failing"),
        ({"frozen": True, "overspent": "spent it"}, "over_budget"),
    ],
)
def test_states(signs, state):
    assert diagnose(Signs(**{"quiet": 1000, "stall_seconds": 300} | signs)).state == state


@pytest.mark.parametrize(
    ("status", "phase", "launched", "state"),
    [
        (0, "tool", True, "exited"),
        (137, "idle", True, "dead"),
        (None, "idle", True, "dead"),
        (None, "idle", False, "exited"),
        (None, "tool", False, "dead"),
    ],
)
def test_endings(status, phase, launched, state):
    assert diagnose_end(status, phase, launched=launched, stopped=False).state == state


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (CLAUDE | {"permissions": "ask"}, "would_wait"),
        (CLAUDE | {"permissions": None}, "--permissions"),
        (CLAUDE | {"prompt": " "}, "--prompt"),
        (CLAUDE | {"prompt": "x" * 200_000}, "too_large"),
        (CLAUDE | {"budget": Budget(usd=float("nan"))}, "budget.usd"),
        ({"command": ("/usr/bin/codex", "exec")}, "--vendor codex"),
        ({}, "give a command"),
    ],
)
def test_launches_that_are_refused(spec, cause):
    with pytest.raises(Refused, match=cause):
        settle(Spec("a", "/", **spec))


def test_every_launch_is_capped_by_default():
    assert settle(Spec("a", "/", **CLAUDE)).budget == Budget(usd=5)
    assert settle(Spec("a", "/", **CLAUDE, budget=Budget())).budget == Budget()
    assert settle(Spec("a", "/", **CLAUDE, tmux=True)).budget == Budget(usd=5)


def test_room_goes_by_sustained_use_or_what_was_declared():
    spec = settle(Spec("a", "/", **CLAUDE))

    def four_agents_flat_out(seconds):
        return [RunningLaunch(spec, next_load(0, 0.5, seconds), memory_mb=512)] * 4

    check_room(spec, four_agents_flat_out(60), cpus=2, free_mb=512)
    with pytest.raises(Refused, match="CPUs"):
        check_room(spec, four_agents_flat_out(300), cpus=2, free_mb=512)
    check_room(spec, [RunningLaunch(spec, 0, 512)] * 19, cpus=2, free_mb=512)
    with pytest.raises(Refused, match="CPUs"):
        check_room(spec, [RunningLaunch(spec, 0, 512)] * 20, cpus=2, free_mb=512)
    with pytest.raises(Refused, match="488 MB are free"):
        check_room(spec, [RunningLaunch(spec, 0, 0)], cpus=2, free_mb=1000)


def test_the_squad_sees_no_prompt_or_argument():
    spec = settle(Spec("a", "/", command=("--key=secret",), **CLAUDE))
    record = WatchedProcess(1, "id", "a", "claude", "/", ProcessId(1, 2, 3), spec=spec, argv=("claude", *spec.command))
    assert "secret" not in json.dumps(public_record(record))


def test_a_process_is_itself_after_the_clock_is_set_but_not_after_a_reboot_or_reuse():
    process = ProcessId(7, started=10_500, since_boot=500)
    assert process.is_same(ProcessId(7, 10_530, 500))
    assert not process.is_same(ProcessId(7, 20_500, 500))
    assert not process.is_same(ProcessId(7, 10_500.01, 500.01))


@pytest.mark.parametrize(
    ("command", "vendor"),
    [
        ("claude -p hi", "claude"),
        ("/home/a/.local/share/claude/versions/2.1.358", "claude"),
        ("node --max-old-space-size=1 /usr/bin/gemini", "gemini"),
        ("node /lib/@openai/codex/bin/codex.js exec", "codex"),
        ("codex app-server", None),
        ("vim claude", None),
        ("node server.js claude", None),
        ("node", None),
        ("", None),
    ],
)
def test_recognising_agents(command, vendor):
    assert recognise(command.split()) == vendor


def test_talk_of_a_prompt_is_not_a_prompt():
    assert find_prompt(last_lines("Do you want to proceed?\n1. Yes\n2. No"), "claude") is None
    assert find_prompt(last_lines("Go on? [y/N] y\nWorking"), None) is None


def test_a_growing_transcript_is_read_once_whatever_else_is_in_it(tmp_path):
    def reply(output):
        usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": output}
        message = {"id": "m1", "model": "claude-sonnet-4-5", "content": [], "usage": usage, "stop_reason": "end_turn"}
        return json.dumps({"type": "assistant", "timestamp": "2027-01-01T00:00:00Z", "message": message}) + "\n"

    path, meter = tmp_path / "session.jsonl", Meter(since=0)
    feed, text = ClaudeFeed(Source(str(path))), reply(1) + 'not json\n[]\n{"type": "user"}\n' + reply(20)
    for end in (30, len(text) - 9, len(text)):
        path.write_text(text[:end])
        feed.poll()
        meter.record(feed.spends)
    assert (feed.phase, meter.total.tokens) == ("idle", 120)
    assert meter.total.usd == pytest.approx(10 * 3e-6 + 90 * 0.3e-6 + 20 * 15e-6)


def test_a_long_transcript_is_read_to_its_end_at_once(tmp_path):
    rows = [{"type": "note", "text": "x" * 1_000_000}] * 10
    rows += [{"type": "user", "timestamp": "2027-01-01T00:00:00Z", "message": {"content": "Go on"}}]
    (tmp_path / "session.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    feed = ClaudeFeed(Source(str(tmp_path / "session.jsonl")))
    feed.poll()
    assert feed.phase == "model"


def test_an_opencode_tool_began_when_it_was_called_not_when_it_last_printed():
    part = {"tool": "bash", "callID": "c", "created": 2000, "state": {"status": "running"}}
    (reading := OpencodeFeed(Source(""))).read({"time": {"created": 1000}, "parts_updated": 9000, "parts": [part]})
    assert (reading.tools_since, reading.progress_at) == (2, 9)


def test_a_commands_usage_keeps_its_times_across_a_restart(tmp_path):
    (path := tmp_path / "usage.jsonl").write_text('{"input": 5}\r\n\r\n{"usd": 1, "id": 7}', encoding="utf-8-sig")
    (first := UsageFile(Source(str(path)))).poll()
    (second := UsageFile(Source(str(path)))).poll()
    assert second.spends == first.spends
    assert ([spend.input for spend in first.spends.values()], first.complaint) == ([5, 0], "")


@pytest.mark.parametrize("line", ['{"input_tokens": 5}', '{"usd": -1}', '{"input": "5"}', "5 tokens"])
def test_a_usage_line_that_does_not_count_is_named(tmp_path, line):
    (tmp_path / "usage.jsonl").write_text(f'{line}\n{{"usd": 1}}\n')
    (feed := UsageFile(Source(str(tmp_path / "usage.jsonl")))).poll()
    (meter := Meter(since=0)).record(feed.spends)
    assert meter.total.cost == "$1.00 + unknown" and feed.complaint.startswith("Line 1 ")


def test_an_unknown_price_is_unknown_and_still_bounded():
    usage = price(Spend("no-such-model", time.time(), input=1_000_000))
    assert usage.cost == "unknown"
    assert usage.plus(Usage(usd=1)).cost == "$1.00 + unknown"
    assert overspent(usage, Budget(usd=5)) and not overspent(usage, Budget(usd=6))
    assert not overspent(usage, Budget(usd=5, tokens=2_000_000))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 20)), st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), max_size=4))
def test_each_reply_is_shared_out_among_the_handoffs_then_owned(times, periods):
    meter = Meter(since=0)
    meter.record({str(number): Spend(at=at, usd=1.0) for number, at in enumerate(times)})
    spans = [Span(f"h{number}", min(period), max(period)) for number, period in enumerate(periods)]
    covered = [at for at in times if any(span.start <= at <= span.end for span in spans)]
    assert sum(usage.usd for usage in meter.by_handoff(spans).values()) == pytest.approx(len(covered))


def test_ownership_follows_a_transfer():
    ownership = Ownership("alice")
    for owner, at in [("alice/one", 1), ("alice/two", 2), ("bob/one", 3), (None, 4)]:
        ownership.change("h", owner, at)
    assert ownership.spans == {"one": [Span("h", 1, 2)], "two": [Span("h", 2, 3)]}


def metered_codex(tmp_path, *rows):
    def line(second, kind, payload):
        return json.dumps({"timestamp": f"2027-01-01T00:00:{second:02}Z", "type": kind, "payload": payload}) + "\n"

    start = [("turn_context", {"model": "gpt-5"}), ("event_msg", {"type": "task_started"})]
    end = [("event_msg", {"type": "task_complete"})]
    (path := tmp_path / "rollout.jsonl").write_text(
        "".join(line(n, *row) for n, row in enumerate([*start, *rows, *end]))
    )
    (feed := CodexFeed(Source(str(path)))).poll()
    (meter := Meter(since=0)).record(feed.spends)
    return meter


REPLY = ("response_item", {"type": "message", "role": "assistant", "content": []})
MILLION = {"input_tokens": 1_000_000, "output_tokens": 0}
TOKEN_COUNT = (
    "event_msg",
    {"type": "token_count", "info": {"total_token_usage": MILLION, "last_token_usage": MILLION}},
)


@pytest.mark.parametrize(
    ("rows", "cost"),
    [
        ([("token_usage_record", {"response_id": "r", "usage": MILLION}), TOKEN_COUNT], "$1.25"),
        ([TOKEN_COUNT, TOKEN_COUNT], "$1.25"),
        ([("token_usage_record", {"response_id": "r", "usage": {"tokens": 5}})], "unknown"),
        ([("token_usage_record", {"response_id": "r", "usage": MILLION | {"input_tokens": -1}})], "unknown"),
        ([], "unknown"),
    ],
)
def test_codex_rows_of_other_versions_are_priced_or_unknown_but_never_free(tmp_path, rows, cost):
    meter = metered_codex(tmp_path, REPLY, *rows)
    assert (meter.total.cost, meter.has_lost_count(3)) == (cost, cost == "unknown")


def test_a_vendors_own_total_is_preferred_unless_it_is_behind():
    meter = Meter(since=0)
    meter.record({"a": Spend("new-model", 1, 100, 0), "b": Spend("new-model", 2, 300, 0)})
    meter.prefer([Spend("new-model", 3, 800, 0, usd=2)])
    assert (meter.total.cost, meter.by_handoff([Span("h", 0, 1)])["h"].cost) == ("$2.00", "$0.50")
    meter.record({"c": Spend("new-model", 4, 1000, 0)})
    assert (meter.total.tokens, meter.total.cost) == (1400, "unknown")


def test_a_child_that_ends_takes_no_cpu_time_away_where_its_parent_does_not_inherit_it():
    before = {1: 5.0, 2: 30.0}
    assert cpu_seconds_since(before, {1: 36.0, 3: 1.0}, parents_inherit=True) == 2
    assert cpu_seconds_since(before, {1: 6.0, 3: 1.0}, parents_inherit=False) == 2
