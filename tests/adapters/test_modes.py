"""Which agents count as asking a person before they act."""

import json

import pytest

from squadbus.adapters.vendors.catalog import VENDORS


@pytest.mark.parametrize(
    ("vendor", "mode", "asks"),
    [
        ("claude", "default", True),
        ("claude", "acceptEdits", True),
        ("claude", "auto", False),
        ("claude", "dontAsk", False),
        ("claude", "bypassPermissions", False),
        ("claude", "aModeOfNextYear", False),
        ("claude", "plan", None),
        ("claude", None, None),
        ("codex", "default", True),
        ("codex", "bypassPermissions", False),
        ("codex", "aModeOfNextYear", False),
        ("opencode", "bypassPermissions", False),
    ],
)
def test_only_a_mode_that_is_known_to_ask_counts(vendor, mode, asks):
    assert VENDORS[vendor].mode_asks({"permission_mode": mode}) is asks


@pytest.mark.parametrize(
    ("command", "asks"),
    [
        ("claude", False),
        ("claude --permission-mode=manual", True),
        ("claude --permission-mode manual --dangerously-skip-permissions", False),
        ("codex", False),
        ("gemini", True),
        ("gemini -y", False),
        ("gemini --approval-mode yolo", False),
        ("gemini --approval-mode next_year", False),
        ("opencode --auto", False),
    ],
)
def test_before_any_hook_has_told_the_command_line_decides(command, asks):
    words = command.split()
    assert VENDORS[words[0]].starts_asking(words) is asks


@pytest.mark.parametrize(
    ("latest", "asks"),
    [
        ({"approvals_reviewer": "user", "sandbox_policy": {"type": "workspace-write"}}, True),
        ({"approvals_reviewer": "auto_review"}, False),
        ({"sandbox_policy": {"type": "danger-full-access"}}, False),
        ({"sandbox_policy": "a shape of next year"}, False),
    ],
)
def test_the_latest_turn_in_codexs_transcript_overrules_its_hooks(tmp_path, latest, asks):
    turns = [{"type": "turn_context", "payload": turn} for turn in ({"approvals_reviewer": "auto_review"}, latest)]
    quoted = {"type": "response_item", "payload": '{"type":"turn_context","payload":{}}'}
    transcript = tmp_path / "rollout.jsonl"
    transcript.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in [*turns, quoted]))
    assert VENDORS["codex"].mode_asks({"permission_mode": "default", "transcript_path": str(transcript)}) is asks
