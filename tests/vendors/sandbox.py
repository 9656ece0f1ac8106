"""One person's machine: a home folder, a git repository, and the CLIs pointed at scripted models."""

import asyncio
import inspect
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.vendors.install import VENDORS
from tests.vendors.isolation import CLI_FOLDERS, is_inside
from tests.vendors.model import Model

API_KEY = "dummy-key-for-the-scripted-model"
# Flags for a CLI that asks before a shell command, and for one that asks for nothing.
ASKING = {
    "claude": ["--permission-mode", "manual"],
    "codex": ["--ask-for-approval", "on-request", "--sandbox", "read-only"],
    "gemini": [],
    "opencode": [],
    "copilot": [],
    "qwen": ["--approval-mode", "auto-edit"],  # It asks before its hook runs, so an edit would stop at the prompt.
    "kilo": [],
}
UNPROMPTED = {
    "claude": ["--dangerously-skip-permissions"],
    "codex": ["--dangerously-bypass-approvals-and-sandbox"],
    "gemini": ["--yolo"],
    "opencode": [],
    "copilot": ["--allow-all"],
    "qwen": ["--yolo"],
    "kilo": ["--auto"],
}
READY = {
    "claude": "❯",  # noqa: RUF001
    "codex": "mock-model",
    "gemini": "Type your message",
    "opencode": "Ask anything",
    "copilot": "commands",
    "qwen": "Type your message",
    "kilo": "Ask anything",
}


async def until(condition, timeout=90, explain=lambda: "", pause=0.05):
    """Wait for a function, plain or async, to return something true, and return that."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, f"Timed out waiting for {condition}\n{explain()}"
        await asyncio.sleep(pause)


class Sandbox:
    """Use as a context manager, inside an `@isolated` test. `env` is the whole environment of what it starts."""

    def __init__(self, **extra_env):
        assert is_inside(), "Vendor CLIs run only inside an @isolated test"
        self.root = Path(tempfile.mkdtemp(prefix="d"))
        self.home, self.project, self.tmp = (self.root / name for name in ("home", "project", "tmp"))
        for folder in (self.home, self.project, self.tmp):
            folder.mkdir(mode=0o700)
        self.models = {vendor: Model() for vendor in VENDORS}
        self.env = self._environment() | {name: str(value) for name, value in extra_env.items()}
        self._terminals = []
        self._configure()
        self.write(".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")
        for arguments in (["init", "-q", "-b", "main"], ["commit", "-q", "--allow-empty", "-m", "Start"]):
            subprocess.run(["git", *arguments], cwd=self.project, env=self.env, check=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for terminal in self._terminals:
            print(terminal.screen())  # pytest shows this if the test failed.
            terminal.close()
        for model in self.models.values():
            model.close()

    def write(self, relative_to_home, content):
        path = self.home / relative_to_home
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))

    async def run(self, *command, cwd=None, env=None):
        """Run any command to its end, and return the `CompletedProcess`."""
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors}
            process = subprocess.Popen(command, cwd=cwd or self.project, env=self.env | (env or {}), **streams)
            try:
                await until(lambda: process.poll() is not None, timeout=400, pause=0.02)
            finally:
                process.kill()
            output.seek(0)
            errors.seek(0)
            return subprocess.CompletedProcess(command, process.wait(), output.read(), errors.read())

    async def headless(self, vendor, prompt, *flags, **options):
        """Run one turn with no terminal."""
        command = {
            "claude": ["claude", "-p", prompt, "--output-format", "json", *flags],
            "codex": ["codex", "exec", "--json", "--dangerously-bypass-hook-trust", *flags, prompt],
            "gemini": ["gemini", "-o", "json", *flags, "-p", prompt],
            "opencode": ["opencode", "run", "--format", "json", *flags, prompt],
            "copilot": ["copilot", *flags, "-p", prompt],
            "qwen": ["qwen", *flags, "-p", prompt],
            "kilo": ["kilo", "run", "--format", "json", *flags, prompt],
        }[vendor]
        return await self.run(*command, **options)

    async def terminal(self, vendor, *flags, cwd=None, env=None, ready=None):
        """Start the vendor's interactive CLI in tmux, and wait until it takes input."""
        trust = ["--dangerously-bypass-hook-trust"] if vendor == "codex" else []
        terminal = self.open_terminal([vendor, *trust, *flags], cwd=cwd, env=env)
        await terminal.shows(ready or READY[vendor])
        return terminal

    def open_terminal(self, command, cwd=None, env=None):
        socket = self.tmp / f"tmux{len(self._terminals)}"
        self._terminals.append(Terminal(socket, command, cwd or self.project, self.env | (env or {})))
        return self._terminals[-1]

    def _environment(self):
        path = [os.environ[CLI_FOLDERS], str(Path(sys.executable).parent), os.environ["PATH"]]
        switched_on = (
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_TELEMETRY DISABLE_ERROR_REPORTING DISABLE_AUTOUPDATER "
            "OPENCODE_DISABLE_AUTOUPDATE OPENCODE_DISABLE_MODELS_FETCH OPENCODE_DISABLE_LSP_DOWNLOAD "
            "OPENCODE_DISABLE_DEFAULT_PLUGINS OPENCODE_DISABLE_SHARE"
        )
        return dict.fromkeys(switched_on.split(), "1") | {
            "PATH": os.pathsep.join(path),
            "HOME": str(self.home),
            "TMPDIR": str(self.tmp),
            "XDG_RUNTIME_DIR": str(self.tmp),
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "SHELL": "/bin/bash",
            "ANTHROPIC_BASE_URL": self.models["claude"].url,
            "ANTHROPIC_API_KEY": API_KEY,
            "MOCK_KEY": API_KEY,
            "GOOGLE_GEMINI_BASE_URL": self.models["gemini"].url,
            "GEMINI_API_KEY": API_KEY,
            "GEMINI_MODEL": "gemini-2.5-flash",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "npm_config_offline": "true",
        }

    def _configure(self):
        claude = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [API_KEY[-20:]]}}
        self.write(".claude.json", claude | {"projects": {str(self.project): {"hasTrustDialogAccepted": True}}})
        self.write(".claude/settings.json", {"skipDangerousModePermissionPrompt": True})
        self.write(".codex/config.toml", CODEX_CONFIG.format(url=self.models["codex"].url, project=self.project))
        self.write(".gemini/settings.json", GEMINI_SETTINGS)
        self.write(".copilot/config.json", {"trusted_folders": [str(self.project)]})
        options = {"baseURL": f"{self.models['opencode'].url}/v1", "apiKey": API_KEY}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {"name": "m"}}}
        opencode = {"$schema": "https://opencode.ai/config.json", "model": "mock/m", "provider": {"mock": provider}}
        self.write(".config/opencode/opencode.json", opencode)


class Terminal:
    """A program in a tmux server of its own."""

    def __init__(self, socket, command, cwd, env):
        self._socket, self._env = socket, env
        start = ["new-session", "-d", "-x", "160", "-y", "50", "-c", cwd, f"exec {shlex.join(map(str, command))}"]
        self._tmux("start-server", ";", "set", "-g", "remain-on-exit", "on", ";", *start)
        self.pid = int(self._tmux("display", "-p", "#{pane_pid}"))

    def screen(self):
        return self._tmux("capture-pane", "-p").rstrip()

    async def shows(self, text):
        await until(lambda: text in self.screen(), explain=self.screen)

    def press(self, *keys):
        self._tmux("send-keys", *keys)

    async def submit(self, text):
        """Type a line and press Enter."""
        self._tmux("send-keys", "-l", text)
        await self.shows(text[:100])
        await asyncio.sleep(0.5)  # An Enter that follows at once is taken for part of a paste.
        self.press("Enter")

    async def confirm(self, question):
        """Take a dialog's first choice. Some dialogs ignore keys for a moment after they open."""
        await until(lambda: question not in self.screen() or self.press("Enter"), explain=self.screen, pause=1)

    def close(self):
        self._tmux("kill-server")

    def _tmux(self, *arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self._socket, *arguments]
        return subprocess.run(command, env=self._env, capture_output=True, text=True).stdout


CODEX_CONFIG = """\
model = "mock-model"
model_provider = "mock"
check_for_update_on_startup = false
analytics = {{ enabled = false }}
feedback = {{ enabled = false }}
features = {{ daemon_updates = false, plugins = false, apps = false }}
# Its sandbox makes a .git in each folder that it may write to, and leaves that there if it is killed.
sandbox_workspace_write = {{ exclude_slash_tmp = true }}

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "MOCK_KEY"

[projects."{project}"]
trust_level = "trusted"
"""
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}
