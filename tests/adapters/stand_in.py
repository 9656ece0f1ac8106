"""A stand-in for Claude Code: a real process that runs the real hook program as its children, and nothing more."""

import asyncio
import json
import os
import sys
import uuid
from contextlib import suppress

import psutil

from squadbus.adapters import hook
from squadbus.vendors.records import load_records
from tests.squad import eventually, receive

PROGRAM = """
import json, subprocess, sys, threading
def run(number, command, text, options):
    done = subprocess.run(command, input=text, capture_output=True, text=True, **options)
    sys.stdout.write(json.dumps([number, done.returncode, done.stdout, done.stderr]) + "\\n")
    sys.stdout.flush()
for line in sys.stdin:
    threading.Thread(target=run, args=json.loads(line), daemon=True).start()
"""
# In the place of the MCP server, which takes longer to start.
CALL = """
import json, runpy, sys
hook, request = runpy.run_path(sys.argv[1]), json.load(sys.stdin)
who = hook["caller"](sys.argv[2], ".")
print(hook["ask"](who["place"]["home"], {"kind": "call", "caller": who, **request}, None))
"""


class Device:
    """A member's machine, with one vendor connected everywhere."""

    def __init__(self, member, vendor="claude", **place):
        self.member, self.home = member, member.home
        self.place = {"home": str(self.home), **place}
        self.folder = self.home.parent / f"{self.home.name}-work"
        self.folder.mkdir(exist_ok=True)
        self.file = self.folder / "squadbus.json"
        self.file.write_text(json.dumps({"version": 1, "vendor": vendor, "places": {"*": self.place}}))

    def record(self, name):
        return next((record for record in load_records(self.home) if record.name == name), None)

    def daemon(self):
        return psutil.Process(int((self.home / hook.FOLDER / "pid").read_text()))

    def close(self):
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            self.daemon().kill()


class StandIn:
    def __init__(self, device, name=None, session=None, hub_is_up=True, env=None, launcher=()):
        self._hub_is_up = hub_is_up
        self.device, self.session, self._launcher = device, session or str(uuid.uuid4()), launcher
        self._env = {"PATH": os.environ["PATH"], "HOME": str(device.home), "CLAUDE_CONFIG_DIR": str(device.folder)}
        self._env |= {"SQUADBUS_HOME": str(device.home), "CLAUDE_CODE_ENTRYPOINT": "cli"}
        self._env |= {"SQUADBUS_AGENT": name} if name else {}
        self._env |= env or {}
        self._answers = []

    async def __aenter__(self):
        pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "cwd": self.device.folder}
        self.process = await asyncio.create_subprocess_exec(
            *self._launcher, sys.executable, "-IS", "-c", PROGRAM, env=self._env, **pipes
        )
        self._reader = asyncio.create_task(self._read())
        self.greeting = {}
        self.name = await eventually(self._start_session)
        self.address = f"{self.device.member.name}/{self.name}"
        return self

    async def _start_session(self):
        """Its name, once it is on the bus. On a busy machine the first hook may give up before that."""
        self.greeting |= await self.hook("SessionStart", source="startup")
        if context_of(self.greeting) or not self._hub_is_up:
            records = load_records(self.device.home)
            return next((record.name for record in records if record.session == self.session), None)
        return None

    async def __aexit__(self, *_):
        self._reader.cancel()
        self.process.kill()
        await self.process.wait()

    @property
    def record(self):
        return self.device.record(self.name)

    def run(self, *command, text="", **options):
        """A future of the status, output and errors of a command that the agent runs."""
        self._answers.append(asyncio.get_running_loop().create_future())
        self.process.stdin.write(
            json.dumps([len(self._answers) - 1, list(map(str, command)), text, options]).encode() + b"\n"
        )
        return self._answers[-1]

    def shell(self, script, variable="CLAUDE_CODE_SESSION_ID"):
        """The same for a shell tool's command, which gets a session of its own, and a variable that marks it."""
        return self.run("sh", "-c", script, start_new_session=True, env=self._env | {variable: self.session})

    async def hook(self, event, **fields):
        _, output, errors = await self._run_hook(event, fields)
        assert not errors
        return json.loads(output or "{}")

    def waiter(self):
        """A future of the status, output and errors of the background hook that wakes an idle agent."""
        return self._run_hook("Stop", {}, "wake")

    async def permission(self, command, **fields):
        """Reaches a permission prompt. Returns the call, and a future of the hook that waits for an answer."""
        call = {"tool_name": "Bash", "tool_input": {"command": command}, **fields}
        await self.hook("PreToolUse", **call)
        await self.hook("PermissionRequest", **call)
        return call, self._run_hook("PermissionRequest", call, "ask")

    async def prompt(self, text="go"):
        return context_of(await self.hook("UserPromptSubmit", prompt=text))

    async def denial(self, tool="Bash", **arguments):
        """Why the tool may not run, or None once it has run."""
        fields = {"tool_name": tool, "tool_use_id": uuid.uuid4().hex, "tool_input": arguments}
        reason = (await self.hook("PreToolUse", **fields)).get("hookSpecificOutput", {}).get("permissionDecisionReason")
        if reason is None:
            self.context = context_of(await self.hook("PostToolUse", **fields))
        return reason

    async def tool(self, name, arrives=True, subagent=None, **arguments):
        """Calls one of our tools between its hooks, and returns its text."""
        fields = {"tool_name": f"mcp__squadbus__{name}", "tool_use_id": uuid.uuid4().hex, "agent_id": subagent}
        assert await self.hook("PreToolUse", **fields) == {}
        text = await self.unhooked_tool(name, fields["tool_use_id"], **arguments)
        if arrives:
            self.context = context_of(await self.hook("PostToolUse", **fields))
        return text

    async def unhooked_tool(self, name, call_id=None, **arguments):
        request = json.dumps({"tool": name, "call_id": call_id, "arguments": arguments})
        _, output, errors = await self.run(
            sys.executable, "-IS", "-c", CALL, hook.__file__, self.device.file, text=request
        )
        assert not errors
        return json.loads(output)["text"]

    def _run_hook(self, event, fields, *kind):
        payload = {"hook_event_name": event, "session_id": self.session, "cwd": str(self.device.folder)}
        text = json.dumps(payload | fields)
        return self.run(sys.executable, "-I", "-S", hook.__file__, self.device.file, *kind, text=text)

    async def _read(self):
        async for line in self.process.stdout:
            number, *result = json.loads(line)
            if not self._answers[number].done():
                self._answers[number].set_result(result)


def context_of(answer):
    return answer.get("hookSpecificOutput", {}).get("additionalContext", "")


async def hears(reader, words):
    """Passes over other mail, as agents of earlier tests write to the same person."""
    while words not in (message := (await receive(reader))[0]).text:
        pass
    return message


async def is_gone(observer, address):
    return address not in [one.name for one in await observer.who()]
