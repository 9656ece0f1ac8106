"""Real CLIs, connected to a real squad as a person would do it."""

import json
import sys
import threading
from pathlib import Path

from squadbus.vendors.records import load_records
from tests.squad import SQUADBUS
from tests.vendors.model_apis import Say, Shell, Tool
from tests.vendors.model_settings import use_scripted_model
from tests.vendors.sandbox import ASKING, READY, Sandbox, until

HOOKED = ("claude", "codex", "gemini", "opencode", "copilot", "qwen", "kilo")
APPROVAL = {
    "claude": "Do you want to",
    "codex": "Would you like to",
    "gemini": "Allow",
    "opencode": "Allow once",
    "copilot": "Do you want to",
    "qwen": "Yes, allow once",
    "kilo": "Allow once",
}
QUIT = dict.fromkeys(HOOKED, "/exit") | dict.fromkeys(("codex", "gemini", "qwen"), "/quit")


class ConnectedSandbox(Sandbox):
    def __init__(self, member):
        asking = dict.fromkeys(("OPENCODE_PERMISSION", "KILO_PERMISSION"), '{"bash": "ask"}')
        super().__init__(SQUADBUS_HOME=member.home, **asking)

    async def connect(self, vendor, *options):
        """Returns the vendor's model."""
        model = use_scripted_model(self, vendor)
        await self.squadbus("connect", vendor, *options)
        return model

    def __exit__(self, *error):
        log = Path(self.env["SQUADBUS_HOME"], "adapter", "log")
        print(log.read_text() if log.exists() else "")
        super().__exit__(*error)

    def record(self, name):
        return next((one for one in load_records(Path(self.env["SQUADBUS_HOME"])) if one.name == name), None)

    async def doctor(self):
        """The checks that `squadbus doctor` makes of this sandbox's vendors: name -> whether it is well."""
        code = "import json, pathlib, sys, squadbus.adapters.checks as checks\n"
        code += "print(json.dumps(checks.vendor_checks(pathlib.Path(sys.argv[1]))))"
        done = await self.run(sys.executable, "-c", code, self.env["SQUADBUS_HOME"])
        return {name: level == "ok" for name, level, _ in json.loads(done.stdout)}

    async def squadbus(self, *arguments, **options):
        done = await self.run(SQUADBUS, *arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    async def start(self, vendor, name=None, *flags, **options):
        """A terminal that asks before shell commands. Codex runs as it does by default, in its shared daemon."""
        env = {"SQUADBUS_AGENT": name} if name else {}
        if vendor != "codex":
            return await self.terminal(vendor, *ASKING[vendor], *flags, env=env, **options)
        is_trusted = "trusted_hash" in (self.home / ".codex/config.toml").read_text()
        terminal = self.open_terminal(["codex", *flags], env=env, **options)
        if not is_trusted:
            await terminal.shows("Trust all and continue")
            await until(lambda: "› 2." in terminal.screen() or terminal.press("2"), pause=0.5)  # noqa: RUF001
            terminal.press("Enter")
        await terminal.shows(READY["codex"])
        return terminal


def asking_shell(vendor, command):
    """A shell command that the vendor wants permission for."""
    if vendor != "codex":
        return Shell(command)
    return Tool("exec_command", {"cmd": command, "sandbox_permissions": "require_escalated", "justification": "Test"})


def delegating(vendor, task):
    """Starts a subagent."""
    job = {"description": "helper", "prompt": task}
    return {
        "claude": Tool("Agent", job | {"subagent_type": "general-purpose"}),
        "codex": Tool("spawn_agent", {"message": task}, namespace="multi_agent_v1"),
        "gemini": Tool("invoke_agent", {"agent_name": "generalist", "prompt": task}),
        "opencode": Tool("task", job | {"subagent_type": "general"}),
        "copilot": Tool("task", job | {"name": "helper", "agent_type": "general-purpose"}),
        "qwen": Tool("agent", job | {"subagent_type": "general-purpose"}),
        "kilo": Tool("task", job | {"subagent_type": "general"}),
    }[vendor]


def script_by_prompt(model, scripts):
    """Gives each conversation the steps of the first key that is among its prompts. Returns each one's requests."""
    requests = {words: [] for words in scripts}

    def step(request):
        model.script(step)
        words = next((words for words in scripts if "user" in request.roles_of(words)), None)
        if words is None:
            return Say()
        requests[words].append(request)
        next_step = scripts[words].pop(0) if scripts[words] else Say()
        return next_step(request) if callable(next_step) else next_step

    model.script(*[step] * 8)  # Conversations ask at the same time.
    return requests


class Gate:
    """A step of a script that keeps the model thinking until the test opens it."""

    def __init__(self, step):
        self._step, self._reached, self._open = step, threading.Event(), threading.Event()

    def __call__(self, _request):
        self._reached.set()
        self._open.wait()
        return self._step

    async def reached(self):
        await until(self._reached.is_set)

    def open(self):
        self._open.set()


async def presence(observer, name, **expected):
    """Waits until the roster says this of an agent."""
    roster = []

    async def matches():
        roster[:] = await observer.who()
        found = next((one for one in roster if one.name == name), None)
        return found and all(getattr(found, field) == value for field, value in expected.items()) and found

    return await until(matches, explain=lambda: f"Wanted {name} {expected} in {roster}")
