"""Answers as chat models give them."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from squadbus.executor.task.machine import Answered, Begun, Rejected, Task, advance, replay
from squadbus.executor.task.reading import read_answer
from squadbus.executor.task.tools import load_registry
from tests.executor.answers import plan, tool, verdict, work

REGISTRY = load_registry(Path(__file__).with_name("sample_tools.py"))
CARDS = tuple(one.card for one in REGISTRY.tools.values())
BEGUN = Begun(Task("Do it", "planner", ("codex", "bob/gemini"), "critic"), CARDS, version=2)


def heard(*texts):
    """The last text's entry, and the run after it."""
    run = replay([BEGUN])
    for text in texts:
        run = advance(run, entry := read_answer(run, text, REGISTRY, "alice"))
    return entry, run


@pytest.mark.parametrize(
    "wrapping",
    [
        "%s",
        "```json\n%s\n```",
        "Here is my answer:\n%s",
        "%s\n\nLet me know if you need anything else.",
        "Apologies. With {name} filled in, and `{}` left out:\r\n~~~\r\n%s\r\n~~~",
        "<thinking>The user wants a plan.</thinking>\n\ufeff%s",
    ],
)
def test_one_object_is_found_in_a_fence_or_among_prose(wrapping):
    answers = plan("codex"), work(), verdict()
    _, run = heard(*(wrapping % json.dumps(json.loads(answer), indent=2) for answer in answers))
    assert (run.stage, run.failure) == ("END", None)


@pytest.mark.parametrize(("typed", "meant"), [("Codex", "codex"), ("alice/codex", "codex"), (" gemini", "bob/gemini")])
def test_a_worker_is_named_in_any_case_with_or_without_its_member(typed, meant):
    assert heard(plan(typed))[1].speaker == meant


@pytest.mark.parametrize("tools", [None, [tool(version="1", left="20")]])
def test_null_for_no_tools_and_numbers_in_quotes_are_understood(tools):
    entry, run = heard(
        plan("codex"),
        json.dumps({"schema": "work/1", "answer": "Line one\nLine two", "tools": tools}).replace("\\n", "\n"),
    )
    assert isinstance(entry, Answered) and run.stage == ("TOOL" if tools else "CRITIC")


@pytest.mark.parametrize(
    ("texts", "failure", "why"),
    [
        (["I would choose codex."], "invalid_planner_output", "no JSON"),
        ([f"{plan('codex')} or {plan('gemini')}"], "invalid_planner_output", "2 JSON"),
        ([f'{{"example": {plan("codex")},}}'], "invalid_planner_output", "not valid"),
        ([plan("codex").replace("{", '{"why": "It fits", ')], "invalid_planner_output", "why: Extra"),
        ([plan("bob/codex")], "unknown_worker", "codex, bob/gemini"),
        ([plan("codex"), work(tool(quota=20))], "invalid_tool_arguments", "left: Field required"),
        ([plan("codex"), work(tool("subtract"))], "unknown_tool", "subtract"),
        ([plan("codex"), work(tool(left=1), tool(left=2))], "several_tool_requests", "2 tools"),
        ([plan("codex"), work(), verdict().replace("{", '{"accept": false, ')], "invalid_critic_output", "twice"),
    ],
)
def test_a_wrong_answer_gets_the_declared_retry_with_the_reason(texts, failure, why):
    _, run = heard(*texts)
    assert run.failure is None and why in run.complaints[-1]
    assert heard(*texts, texts[-1])[1].failure == failure


@given(
    st.lists(
        st.sampled_from(['{"', "}", '"', ":", "[" * 2000, "\\ud800", "1e999", "a", plan("codex")]), max_size=6
    ).map("".join)
)
def test_any_text_is_an_answer_or_is_rejected(text):
    assert isinstance(heard(text)[0], Answered | Rejected)


def test_a_trace_of_version_1_keeps_its_result():
    fenced = Answered(f"```json\n{plan('codex')}\n```")
    assert replay([Begun(BEGUN.task, CARDS), fenced, fenced]).failure == "invalid_planner_output"
