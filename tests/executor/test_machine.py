from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from squadbus.executor.task.machine import (
    Answered,
    Begun,
    BrokenTrace,
    Entry,
    Resumed,
    Silent,
    Task,
    ToolCard,
    ToolFailed,
    ToolReturned,
    ToolStarted,
    advance,
    replay,
)
from squadbus.executor.task.prompts import prompt
from tests.executor.answers import plan, tool, verdict, work

BEGUN = Begun(Task("Add", "planner", ("worker",), "critic", retries=1), (ToolCard("add", 1, "", {}),))
SILENT = Silent("No answer")


def run_of(*entries):
    return replay([BEGUN, *(Answered(entry) if isinstance(entry, str) else entry for entry in entries)])


@pytest.mark.parametrize(
    ("entries", "failure"),
    [
        ([plan(), work(), verdict()], None),
        (["?", plan(), "?", work(), "?", verdict()], None),
        ([plan(), work(tool()), Resumed(), ToolStarted(), ToolReturned(3), Resumed(), verdict()], None),
        (["Sure!", f"```json\n{plan()}\n```"], "invalid_planner_output"),
        ([plan().replace("plan/1", "plan/2"), work()], "invalid_planner_output"),
        ([plan(), work()[:-1] + ', "approved": true}', "[" * 15_000], "invalid_worker_output"),
        ([plan(), work(), verdict("yes"), verdict() + " " * 20_000], "invalid_critic_output"),
        ([SILENT], "planner_silent"),
        ([plan(), SILENT], "worker_silent"),
        ([plan(), work(), SILENT], "critic_silent"),
        ([plan("stranger")], "unknown_worker"),
        ([plan(), work(tool("shell"))], "unknown_tool"),
        ([plan(), work(tool(version=2))], "unknown_tool"),
        ([plan(), work(tool(), tool())], "several_tool_requests"),
        ([plan(), work(tool()), ToolFailed("tool_not_approved", "Denied")], "tool_not_approved"),
        ([plan(), work(tool()), ToolStarted(), Resumed()], "tool_outcome_unknown"),
        ([plan(), work(), verdict(False)], "critic_rejected"),
    ],
)
def test_each_way_to_end_has_its_name(entries, failure):
    run = run_of(*entries)
    assert (run.stage, run.failure) == ("END", failure)


def test_a_retry_is_told_what_was_wrong():
    assert "missing required field `worker`" in prompt(run_of('{"schema": "plan/1"}'))


ANSWERS = [plan(), work(), work(tool()), work(tool()), verdict(), "?"]
ENTRIES = [*map(Answered, ANSWERS), ToolStarted(), ToolReturned({"sum": 3})]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(ENTRIES), min_size=20, max_size=60), st.sampled_from([[], [plan(), work(tool())]]))
def test_any_run_is_bounded_starts_one_tool_at_most_and_replays(entries, opening):
    trace, run = [BEGUN], replay([BEGUN])
    for entry in [*map(Answered, opening), *entries]:
        with suppress(BrokenTrace):
            run = advance(run, entry)
            trace.append(entry)
    assert len(trace) <= 1 + 3 * 2 + 2
    assert trace.count(ToolStarted()) <= 1
    assert replay(msgspec.json.decode(msgspec.json.encode(trace), type=list[Entry])) == run
