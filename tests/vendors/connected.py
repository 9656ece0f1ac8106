"""Real CLIs, connected to a real squad as a person would do it."""

import json
import sys
import threading
from pathlib import Path

from squadbus.vendors.records import load_records
from tests.vendors.desk import ASKING, READY, Desk, until
from tests.vendors.model_apis import Shell, Tool

APPROVAL = {"claude": "Do you want to", "codex": "Would you like to", "gemini": "Allow", "opencode": "Allow once"}
QUIT = {"claude": "/exit", "codex": "/quit", "gemini": "/quit", "opencode": "/exit"}


class ConnectedDesk(Desk):
    def __init__(self, member):
        super().__init__(SQUADBUS_HOME=member.home, OPENCODE_PERMISSION='{"bash": "ask"}')

    def __exit__(self, *error):
        log = Path(self.env["SQUADBUS_HOME"], "adapter", "log")
        print(log.read_text() if log.exists() else "")
        super().__exit__(*error)

    def record(self, name):
        return next((one for one in load_records(Path(self.env["SQUADBUS_HOME"])) if one.name == name), None)

    async def doctor(self):
        """The checks that `squadbus doctor` makes of this desk's vendors: name -> whether it is well."""
        code = "import json, pathlib, sys, squadbus.adapters.checks as checks\n"
        code += "print(json.dumps(checks.vendor_checks(pathlib.Path(sys.argv[1]))))"
        done = await self.run(sys.executable, "-c", code, self.env["SQUADBUS_HOME"])
        return {name: ok for name, ok, _ in json.loads(done.stdout)}

    async def squadbus(self, *arguments, **options):
        done = await self.run("squadbus", *arguments, **options)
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


def writing(vendor, path):
    """A new file, by the vendor's own edit tool."""
    patch = f"*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch\n"
    return {
        "claude": Tool("Write", {"file_path": str(path), "content": "x"}),
        "codex": Shell(f"apply_patch <<'END'\n{patch}END"),
        "gemini": Tool("write_file", {"file_path": str(path), "content": "x"}),
        "opencode": Tool("write", {"filePath": str(path), "content": "x"}),
    }[vendor]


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
