"""An agent that speaks the Agent Client Protocol, and follows a script in place of a model: `scripted_agent.py SCRIPT`.

The script maps each task's title to its turns, and each turn is a list of steps, such as `["say", "Done."]`. A review
has the title "review TITLE", and "*" stands for any other. It needs only the standard library, so it starts at once.
"""

import json
import os
import queue
import re
import subprocess
import sys
import threading
import uuid
from pathlib import Path
from typing import Any

Json = dict[str, Any]
_TITLE = re.compile(r"^(?:Task|(Review) a change .*? task) \S+: (.*)")
USD_A_TURN = 0.04


class TurnEnded(Exception):
    """Its argument is the reply to the prompt."""


class ScriptedAgent:
    def __init__(self, script: Path) -> None:
        self.script = json.loads(script.read_text())
        self.memory = script.with_suffix(".memory")  # What must outlive the process: sessions, and the turns so far.
        self.memory.mkdir(exist_ok=True)
        self.session = self.title = self.prompt = ""
        self.usd = 0.0
        self.cancelled = threading.Event()
        self._answers: queue.Queue[Json] = queue.Queue()
        self._writing = threading.Lock()

    def serve(self) -> None:
        for line in sys.stdin:
            message = json.loads(line)
            if "method" not in message:
                self._answers.put(message)
            elif message["method"] == "session/cancel":
                self.cancelled.set()
            elif "id" in message:
                threading.Thread(target=self._answer, args=(message,), daemon=True).start()

    def handle(self, method: str, params: Json) -> Json:
        if method == "initialize":
            return {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}
        if method in ("session/new", "session/load"):
            self.session = params.get("sessionId") or uuid.uuid4().hex
            return {"sessionId": self.session}
        if method != "session/prompt":
            return {}
        self.prompt = params["prompt"][0]["text"]
        self.cancelled.clear()
        for name, *arguments in self._next_turn():
            getattr(self, name)(*arguments)
        self.count_cost()
        return {"stopReason": "end_turn"}

    def count_cost(self) -> None:
        self.usd += USD_A_TURN
        self.update(sessionUpdate="usage_update", used=0, size=0, cost={"amount": self.usd, "currency": "USD"})

    def say(self, text: str) -> None:
        self.update(sessionUpdate="agent_message_chunk", content={"type": "text", "text": text})

    def think(self, seconds: float) -> None:
        if self.cancelled.wait(seconds):
            raise TurnEnded({"result": {"stopReason": "cancelled"}})

    def write(self, name: str, text: str) -> None:
        path = Path(name.replace("{title}", self.title)).absolute()
        if self.may({"kind": "edit", "title": f"Write {name}", "locations": [{"path": str(path)}]}):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def run(self, command: str) -> None:
        if self.may({"kind": "execute", "title": command, "rawInput": {"command": command}}):
            subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, stdout=sys.stderr)

    def may(self, call: Json) -> bool:
        call["toolCallId"] = uuid.uuid4().hex
        options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
        params = {"sessionId": self.session, "toolCall": call, "options": options}
        self._send(id=call["toolCallId"], method="session/request_permission", params=params)
        is_allowed: bool = self._answers.get()["result"]["outcome"].get("optionId") == "allow_once"
        self.think(0)
        status = "completed" if is_allowed else "failed"
        self.update(sessionUpdate="tool_call_update", toolCallId=call["toolCallId"], status=status)
        return is_allowed

    def update(self, **update: Any) -> None:
        self._send(method="session/update", params={"sessionId": self.session, "update": update})

    def _next_turn(self) -> list[list[Any]]:
        """The last turn of a task is repeated."""
        session = self.memory / self.session
        if match := _TITLE.match(self.prompt):
            session.write_text("review " * bool(match[1]) + match[2])
        self.title = session.read_text() if session.exists() else "untitled"
        turns = self.script.get(self.title) or self.script["review *" if self.title.startswith("review ") else "*"]
        with (self.memory / re.sub(r"\W", "-", self.title)).open("a") as tally:
            turn: list[list[Any]] = turns[min(tally.tell(), len(turns) - 1)]
            tally.write("|")
        return turn

    def _answer(self, request: Json) -> None:
        try:
            reply = {"result": self.handle(request["method"], request["params"])}
        except TurnEnded as ended:
            reply = ended.args[0]
        except Exception as error:
            reply = {"error": {"code": -32603, "message": repr(error)}}
        self._send(id=request["id"], **reply)

    def _send(self, **message: Any) -> None:
        with self._writing:
            os.write(sys.stdout.fileno(), json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


if __name__ == "__main__":
    ScriptedAgent(Path(sys.argv[1])).serve()
