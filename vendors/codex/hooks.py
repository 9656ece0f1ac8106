"""Codex's hooks. A denial never ends its turn, because asking for that voids the denial."""

import subprocess
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import psutil

from squadbus.base.process import ProcessId, command_of, environment_of
from squadbus.vendors.codex import FOLDER
from squadbus.vendors.codex.terminals import HEADLESS_WORDS, SERVER_WORDS, hosting_in_daemon
from squadbus.vendors.hooks import COMMON_EVENTS, HookEvent, Hooks, patched_files
from squadbus.vendors.launch import LAUNCH
from squadbus.vendors.records import AgentRecord, Hosting
from squadbus.vendors.wiring import ASK_SECONDS, HOOK_SECONDS, SERVER, WORKER_VARIABLE, Commands, Entry, hook_entry

_QUEUE_SECONDS = 45


class Codex(Hooks):
    name, folder = "codex", FOLDER
    events = COMMON_EVENTS | {
        "PostCompact": "compact",
        "SubagentStop": "stop",
        "Interrupt": "halt",
        "SessionEnd": "end",
    }
    trust_steps = (
        'Start `codex` once and, at "Hooks need review", choose "Trust all and continue". '
        "Until then Codex skips the hooks without a word, so a pause cannot stop it.",
    )
    delegation_tools = frozenset({"spawn_agent", "wait_agent"})
    wakes_by = "push"
    dialog = "hidden"
    session_variable = "CODEX_SESSION_ID"
    types_into_shells = True
    call_in_transcript = rb'"name":"(exec_command|apply_patch)"'
    headless_words = HEADLESS_WORDS
    server_words = SERVER_WORDS

    def entries(self, commands: Commands) -> list[Entry]:
        config, hooks = str(self.folder() / "config.toml"), self.folder() / "hooks.json"
        server = {**commands.server_settings, "default_tools_approval_mode": "approve", "startup_timeout_sec": 60}
        server["env_vars"] = ["CODEX_HOME", "XDG_DATA_HOME", WORKER_VARIABLE]  # It passes on only what is listed.
        timeouts = dict.fromkeys(self.events, HOOK_SECONDS) | {"Interrupt": 3, "SessionEnd": 3}  # the most allowed
        waiting = "Waiting for your answer from afar. `squadbus away --off` shows the dialog here"
        ask = {"command": commands.line("ask"), "timeout": ASK_SECONDS, "statusMessage": waiting}
        return [
            # Codex gives a server one second, and then starts the turn without its tools.
            Entry(config, "default", ("mcp_optional_startup_grace_ms",), 60_000),
            Entry(config, "table", ("mcp_servers", SERVER), server),
            *commands.hook_entries(hooks, timeouts),
            hook_entry(hooks, "PermissionRequest", ask),
        ]

    def off_switches(self, folder: Path, project: Path) -> list[Entry]:
        files = folder / "config.toml", project / ".codex/config.toml"
        return [
            Entry(str(file), "table", ("features", key), False) for file in files for key in ("hooks", "codex_hooks")
        ]

    def edits_of(self, tool: str, arguments: Any) -> tuple[str, ...]:
        command = arguments.get("command") if isinstance(arguments, dict) else None
        # A patch comes as a tool of its own, or as a shell command that Codex intercepts.
        is_patch = tool == "apply_patch" or (tool == "Bash" and "apply_patch" in str(command))
        return patched_files(command) if is_patch else ()

    def hosting(
        self, host: psutil.Process, event: HookEvent, taken: Collection[int], environment: Mapping[str, str]
    ) -> Hosting:
        if LAUNCH[self.name].is_shared_daemon(command_of(host)):
            return hosting_in_daemon(ProcessId.of(host), event, taken)
        return super().hosting(host, event, taken, environment)

    def push(self, record: AgentRecord, text: str) -> None:
        """With the very program and environment of the agent's terminal, so that it reaches the same Codex."""
        terminal = psutil.Process(record.hosting.owner.pid)
        subprocess.run(
            [terminal.exe(), "queue", "--thread", record.session, "--message", text],
            env=environment_of(terminal),
            cwd=record.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            check=True,
            timeout=_QUEUE_SECONDS,
        )


HOOKS = Codex()
