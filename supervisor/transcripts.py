"""What each vendor's own records say about its agent. Pure: rows in, a reading out."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

import msgspec

from squadbus.supervisor.usage import Spend

Phase = Literal["idle", "model", "tool"]
Row = dict[str, Any]


class Reading(msgspec.Struct):
    phase: Phase | None = None
    progress_at: float = 0
    tools: dict[str, str] = {}  # The name of each call that has no result yet.
    tools_since: float = 0
    error: str | None = None  # Why the last model call failed, until there is progress.
    complaint: str = ""  # Why a row was not counted.
    spends: dict[str, Spend] = {}  # By reply, since they were last collected.

    def advance(self, phase: Phase, at: float) -> None:
        if phase == "idle":
            self.tools.clear()
        self.tools_since = (self.tools_since or at) if self.tools else 0
        self.phase, self.progress_at, self.error = "tool" if self.tools else phase, at, None


def _time(row: Row) -> float:
    return datetime.fromisoformat(row["timestamp"]).timestamp()


def read_claude(reading: Reading, row: Row) -> None:
    kind = row.get("type")
    if kind == "system" and row.get("subtype") == "api_error":
        reading.error = str(row["error"].get("formatted") or row["error"])
    if kind == "system" and row.get("subtype") in ("turn_duration", "local_command") and not reading.error:
        reading.advance("idle", _time(row))
    if kind not in ("user", "assistant") or row.get("isMeta"):
        return
    message, at = row["message"], _time(row)
    content = message["content"]
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    text = "".join(block.get("text", "") for block in blocks)
    if row.get("isApiErrorMessage"):
        reading.phase, reading.error = "idle", text
        return
    for block in blocks:
        if block["type"] == "tool_use":
            reading.tools[block["id"]] = block["name"]
        elif block["type"] == "tool_result":
            reading.tools.pop(block["tool_use_id"], None)
    if kind == "user":
        starts_no_turn = text.startswith(("[Request interrupted", "<command-name>", "<local-command", "<bash-std"))
        reading.advance("idle" if starts_no_turn else "model", at)
        return
    reading.advance("model" if message.get("stop_reason") in (None, "tool_use") else "idle", at)
    usage = message["usage"]
    read, written = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
    for_an_hour = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
    tokens = usage["input_tokens"] + read + written, usage["output_tokens"], read, written, for_an_hour
    reading.spends[message["id"]] = Spend(message["model"], at, *tokens)


def read_codex(reading: Reading, row: Row) -> None:
    payload = row["payload"]
    kind = payload.get("type", "") if row["type"] in ("event_msg", "response_item") else row["type"]
    if kind == "token_usage_record":
        usage = payload["usage"]
        cached = usage.get("cached_input_tokens", 0), usage.get("cache_write_input_tokens", 0)
        spend = Spend(payload["model"], _time(row), usage["input_tokens"], usage["output_tokens"], *cached)
        reading.spends[payload["response_id"]] = spend
    elif kind in ("task_complete", "turn_aborted"):
        reading.advance("idle", _time(row))
        reading.error = (payload.get("error") or {}).get("message")
    elif kind == "task_started" or (row["type"] == "response_item" and reading.phase in ("model", "tool")):
        if kind.endswith("_call") and "call_id" in payload:
            reading.tools[payload["call_id"]] = payload.get("name", kind)
        elif kind.endswith("_output"):
            reading.tools.pop(payload.get("call_id"), None)
        reading.advance("model", _time(row))


def read_gemini(reading: Reading, row: Row) -> None:
    kind = row.get("type")
    if kind == "error":
        reading.phase, reading.error = "idle", str(row["content"])
    elif kind == "info" and "cancelled" in str(row["content"]):
        reading.advance("idle", _time(row))
    elif kind == "user" and "<session_context>" not in str(row["content"])[:40]:
        reading.tools.clear()
        reading.advance("model", _time(row))
    elif kind == "gemini":
        calls = row.get("toolCalls", [])
        ended = ("success", "error", "cancelled")
        reading.tools = {call["id"]: call["name"] for call in calls if call["status"] not in ended}
        goes_on = any(call["status"] != "cancelled" for call in calls)
        reading.advance("model" if goes_on else "idle", max(map(_time, [row, *calls])))
        if tokens := row.get("tokens"):
            sent, received = tokens["input"] + tokens.get("tool", 0), tokens["output"] + tokens.get("thoughts", 0)
            reading.spends[row["id"]] = Spend(row["model"], _time(row), sent, received, tokens.get("cached", 0))


def read_opencode(reading: Reading, row: Row) -> None:
    """A row of its `message` table, with `id` and the `parts` of that message added."""
    times = row["time"]
    at = max(times.get("completed", times["created"]), row["parts_updated"]) / 1000
    running = [part for part in row["parts"] if part.get("state", {}).get("status") in ("pending", "running")]
    reading.tools = {part["callID"]: part["tool"] for part in running}
    error = row.get("error")
    reading.advance("idle" if error or row.get("finish") not in (None, "tool-calls") else "model", at)
    if reading.tools:  # A call's part is rewritten as it prints, long after its process started.
        reading.tools_since = min(part["created"] for part in running) / 1000
    if error and error["name"] != "MessageAbortedError":
        reading.error = error.get("data", {}).get("message", error["name"])
    if tokens := row.get("tokens"):
        read, written = tokens["cache"]["read"], tokens["cache"]["write"]
        sent, received = tokens["input"] + read + written, tokens["output"] + tokens["reasoning"]
        usd = row.get("cost") or None  # It writes zero when it knows no price.
        reading.spends[row["id"]] = Spend(
            row["modelID"], times["created"] / 1000, sent, received, read, written, usd=usd
        )


def read_command(line: str, at: float) -> Spend:
    """Any other program can report its usage as lines shaped like `Spend`."""
    spend = msgspec.json.decode(line, type=Spend)
    if not spend.input and not spend.output and spend.usd is None:
        raise ValueError("It has no `input`, `output` or `usd`")
    return msgspec.structs.replace(spend, at=at)


Reader = Callable[[Reading, Row], None]
