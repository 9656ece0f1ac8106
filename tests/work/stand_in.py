"""The demo's scripted agent, with the ways in which real ones go wrong: `stand_in.py SCRIPT VENDOR [TRAIT]...`.

A script's entry "VENDOR: *" replaces every task's turns for that vendor. Each prompt is noted in SCRIPT.journal.
"""

import json
import os
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

scripted = runpy.run_path(str(Path(__file__).parents[2] / "cli/demo_squad/scripted_agent.py"))
TurnEnded = scripted["TurnEnded"]


class StandIn(scripted["ScriptedAgent"]):
    def __init__(self, script, vendor, *traits):
        super().__init__(Path(script))
        self.journal, self.vendor, self.traits = Path(script).with_suffix(".journal"), vendor, traits

    def handle(self, method, params):
        if method == "session/new" and "logged-out" in self.traits:
            self.fail(-32000, "Authentication required")
        self.servers = params.get("mcpServers") or getattr(self, "servers", [])
        try:
            return super().handle(method, params)
        finally:
            if method == "session/prompt":
                self.note("end")

    def _next_turn(self):
        if own := self.script.get(f"{self.vendor}: *"):
            self.note("prompt")
            return own[0]
        turn = super()._next_turn()
        self.note("prompt", prompt=self.prompt, files=sorted(path.name for path in Path().iterdir()))
        return turn

    def note(self, event, **facts):
        facts |= {"event": event, "at": time.time(), "title": self.title, "vendor": self.vendor, "pid": os.getpid()}
        with self.journal.open("a") as journal:
            journal.write(json.dumps(facts | {"session": self.session, "worker": os.environ["SQUADBUS_AGENT"]}) + "\n")

    def count_cost(self):
        if "uncounted" not in self.traits:
            super().count_cost()

    def spend(self, usd):
        self.usd += usd
        self.count_cost()

    def fail(self, code, message):
        raise TurnEnded({"error": {"code": code, "message": message}})

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def wait_for(self, path):
        while not Path(path).exists():
            self.think(0.02)

    def leave_running(self):
        """A process that has left the agent's tree, as a daemon does."""
        started = subprocess.check_output("sleep 600 >/dev/null 2>&1 & echo $!", shell=True, start_new_session=True)
        self.note("daemon", daemon=int(started))

    def call(self, name, arguments):
        (server,) = self.servers
        assert self.may({"kind": "other", "title": f"squadbus_{name}", "rawInput": arguments})
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([server["command"], *server["args"]], text=True, **pipes) as tools:
            request = {
                "jsonrpc": "2.0",
                "id": 1,
                "method": "tools/call",
                "params": {"name": name, "arguments": arguments},
            }
            print(json.dumps(request), file=tools.stdin, flush=True)
            self.note("tool", result=json.loads(tools.stdout.readline())["result"]["content"][0]["text"])


if __name__ == "__main__":
    StandIn(*sys.argv[1:]).serve()
