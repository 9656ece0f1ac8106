import errno
import itertools
import json
import subprocess
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from squadbus.adapters import hook
from squadbus.adapters.wiring import connections, files, jsonc
from squadbus.base.errors import Refused
from squadbus.vendors.hooks import HOOKS
from squadbus.vendors.records import ConnectedRepository

PLACE = ConnectedRepository("/somewhere")
THEIRS = {
    ".claude.json": '{"numStartups":3,"mcpServers":{"docs":{"command":"docs"}}}',
    ".claude/settings.json": (
        '\ufeff{\r\n\t"permissions": {"allow": []},\r\n'
        '\t"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say fini é"}]}]}\r\n}\r\n'
    ),
    ".codex/config.toml": '# mine\nmodel = "x"  # why\n\n[mcp_servers.docs]\ncommand = "docs"',
    ".codex/hooks.json": '{\n    "hooks": {}\n}\n',
    ".gemini/settings.json": '// mine\n{\n  /* look */ "ui": {"theme": "a//b"}, // nice\n  "mcpServers": {},\n}\n',
    ".qwen/settings.json": '{"hooks": {"Stop": []}}',
    ".copilot/mcp-config.json": '{"mcpServers": {"docs": {"command": "docs"}}}',
    ".cursor/hooks.json": '{"version": 1, "hooks": {"stop": [{"command": "say done"}]}}',
    ".config/opencode/opencode.jsonc": "{} // mine",
}


@pytest.fixture
def user(tmp_path, monkeypatch):
    for variable in (
        "CLAUDE_CONFIG_DIR",
        "CODEX_HOME",
        "GEMINI_CLI_HOME",
        "QWEN_HOME",
        "COPILOT_HOME",
        "XDG_CONFIG_HOME",
    ):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def write(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def snapshot(folder):
    return {str(path.relative_to(folder)): path.read_bytes().decode() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("texts", [{}, THEIRS], ids=["fresh", "configured"])
@pytest.mark.parametrize("vendor", HOOKS.values(), ids=HOOKS)
def test_connecting_twice_changes_nothing_more_and_disconnecting_restores_every_byte(user, vendor, texts):
    write(user, texts)
    assert connections.connect(vendor, str(user), PLACE)
    connected = snapshot(user)
    assert connections.missing_entries(vendor) == []
    assert connections.connect(vendor, str(user), PLACE) == []
    assert snapshot(user) == connected
    connections.disconnect(vendor, str(user))
    assert snapshot(user) == texts


def test_the_persons_own_hooks_keep_their_position_and_later_edits_survive(user):
    write(user, THEIRS)
    for name in ("claude", "codex"):
        connections.connect(HOOKS[name], str(user), PLACE)
    claude, codex = user / ".claude/settings.json", user / ".codex/config.toml"
    edited = jsonc.read(claude.read_text())
    assert edited["hooks"]["Stop"][0]["hooks"][0]["command"] == "say fini é"
    assert edited["permissions"]["allow"] == ["mcp__squadbus"]
    edited["hooks"]["PreToolUse"].append("added later")
    claude.write_text(json.dumps(edited))
    codex.write_text(codex.read_text() + 'enabled = true\n\n[tui]\ntheme = "dark"\n')
    for name in ("claude", "codex"):
        connections.disconnect(HOOKS[name], str(user))
    assert json.loads(claude.read_text())["hooks"].keys() == {"Stop", "PreToolUse"}
    assert json.loads(claude.read_text())["hooks"]["PreToolUse"] == ["added later"]
    assert tomllib.loads(codex.read_text()) == tomllib.loads(THEIRS[".codex/config.toml"]) | {"tui": {"theme": "dark"}}


def test_an_inline_table_of_servers_is_merged(user):
    write(user, {".codex/config.toml": 'mcp_servers = { docs = { command = "docs" } }\n'})
    servers = lambda: set(tomllib.loads((user / ".codex/config.toml").read_text())["mcp_servers"])  # noqa: E731
    connections.connect(HOOKS["codex"], str(user), PLACE)
    assert servers() == {"docs", "squadbus"}
    connections.disconnect(HOOKS["codex"], str(user))
    assert servers() == {"docs"}


def test_a_linked_settings_file_stays_a_link_and_keeps_its_mode(user):
    write(user, {"dotfiles/gemini.json": "{}", ".gemini/other": ""})
    (user / "dotfiles/gemini.json").chmod(0o644)
    (user / ".gemini/settings.json").symlink_to(user / "dotfiles/gemini.json")
    connections.connect(HOOKS["gemini"], str(user), PLACE)
    assert "squadbus" in (user / "dotfiles/gemini.json").read_text()
    assert (user / "dotfiles/gemini.json").stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (".claude/settings.json", '{"a": 1\n "b": 2}', "line 2"),
        (".claude/settings.json", '{"hooks": []}', "hooks is not an object"),
        (".claude/settings.json", '{"permissions": {"allow": "all"}}', "permissions.allow is not a list"),
        (".claude.json", '{"mcpServers": {"squadbus": {"command": "mine"}}}', "its own mcpServers.squadbus"),
    ],
)
def test_settings_that_cannot_be_merged_are_named_and_nothing_changes(user, name, text, cause):
    write(user, {name: text})
    with pytest.raises(Refused, match=f"{name}.*{cause}"):
        connections.connect(HOOKS["claude"], str(user), PLACE)
    assert snapshot(user) == {name: text}


@pytest.mark.parametrize("name", [".claude.json", ".claude/settings.json"])
def test_a_read_only_file_is_named_and_no_other_changes(user, name):
    write(user, THEIRS)
    (user / name).chmod(0o444)
    with pytest.raises(Refused, match=f"{name}: it is read-only"):
        connections.connect(HOOKS["claude"], str(user), PLACE)
    assert snapshot(user) == THEIRS


@pytest.mark.parametrize("failing", range(3))
@pytest.mark.parametrize("doing", ["connect", "disconnect"])
def test_a_write_that_fails_undoes_the_others(user, monkeypatch, doing, failing):
    def write_or_fail(*arguments):
        if next(writes) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(*arguments)

    write(user, THEIRS)
    if doing == "disconnect":
        connections.connect(HOOKS["claude"], str(user), PLACE)
    before, writes, replace = snapshot(user), itertools.count(), files._replace
    monkeypatch.setattr(files, "_replace", write_or_fail)
    with pytest.raises(Refused, match=r"Nothing was changed.*No space left"):
        getattr(connections, doing)(HOOKS["claude"], str(user), *[PLACE][: doing == "connect"])
    assert snapshot(user) == before


def test_the_wiring_stays_until_the_last_place_is_disconnected(user):
    vendor = HOOKS["gemini"]
    connections.connect(vendor, str(user), PLACE)
    connections.connect(vendor, hook.EVERYWHERE, PLACE)
    assert connections.disconnect(vendor, str(user)) == []
    with pytest.raises(Refused, match="--user"):
        connections.disconnect(vendor, str(user))
    assert connections.disconnect(vendor, hook.EVERYWHERE)


def test_a_repair_that_comes_after_a_disconnect_wires_nothing_again(user):
    vendor, before = HOOKS["claude"], snapshot(user)
    connections.connect(vendor, hook.EVERYWHERE, PLACE)
    connections.disconnect(vendor, hook.EVERYWHERE)
    connections.repair(str(vendor.connections_file))
    assert snapshot(user) == before


def test_a_repository_covers_its_subfolders_and_later_worktrees_and_nothing_else(tmp_path):
    repository = tmp_path / "repository"
    (repository / "src").mkdir(parents=True)
    git = ["git", "-C", repository, "-c", "user.name=a", "-c", "user.email=a@example.invalid"]
    subprocess.run([*git, "init", "-q"], check=True)
    places = {connections.place_key(repository / "src"): PLACE}
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    subprocess.run([*git, "worktree", "add", "-q", tmp_path / "later"], check=True)
    assert all(hook.find_place(places, str(folder)) for folder in (repository, repository / "src", tmp_path / "later"))
    assert hook.find_place(places, str(tmp_path)) is None


@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "qwen"])
def test_hooks_block_nothing_once_squadbus_is_uninstalled(user, name, monkeypatch):
    monkeypatch.setattr(hook, "__file__", str(Path(user, "gone.py")))
    commands = {
        entry.value["hooks"][0]["command"]
        for entry in connections.wanted_entries(HOOKS[name])
        if entry.path[0] == "hooks"
    }
    assert {subprocess.run(command, shell=True, capture_output=True).returncode for command in commands} == {0}


VALUES = st.recursive(
    st.none() | st.integers() | st.text('a/*"\\\n é', max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab/", max_size=2), inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.dictionaries(st.text("ab/", max_size=2), VALUES), VALUES, st.sampled_from([None, 2, "\t"]), st.booleans())
def test_an_insertion_adds_only_its_value_and_can_be_undone(document, value, indent, commented):
    text = json.dumps(document, indent=indent)
    text = text.replace("\n", " // note, }\n") if commented else text
    edited = jsonc.insert(text, (), "new", value)
    assert jsonc.read(edited) == document | {"new": value}
    restored = jsonc.remove(edited, (), "new")
    assert "".join(restored.split()) == "".join(text.split())
    assert jsonc.read(restored) == document
