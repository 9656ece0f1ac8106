"""Claude Code's records: a transcript for each session and subagent, and a file of its side calls."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from squadbus.vendors.claude import FOLDER
from squadbus.vendors.transcripts import (
    Feed,
    Output,
    Row,
    Search,
    SelfReport,
    Source,
    Spend,
    Transcripts,
    Utterance,
    call_text,
    read_object,
    text_of,
    time_of,
)

_STARTS_NO_TURN = ("[Request interrupted", "<command-name>", "<local-command", "<bash-std")
_SIDE_CALLS = "calls.jsonl.record"


def _fast_mode_factor(model: str) -> int:
    """As Claude Code itself prices it. Only Opus has the mode."""
    return 6 if "opus-4-6" in model or "opus-4-7" in model else 2 if "opus" in model else 1


def _spend(model: str, at: float, usage: Row) -> Spend:
    read, written = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
    for_an_hour = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
    sent, factor = (
        usage["input_tokens"] + read + written,
        _fast_mode_factor(model) if usage.get("speed") == "fast" else 1,
    )
    return Spend(model, at, sent, usage["output_tokens"], read, written, for_an_hour, price_factor=factor)


def _totals(at: float, by_model: Row, before: Row, *, priced: bool) -> list[Spend]:
    """Where it knows no price, Claude Code guesses one."""

    def added(model: str) -> Spend:
        keys = "inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "costUSD"
        sent, received, read, written, usd = (by_model[model][key] - before.get(model, {}).get(key, 0) for key in keys)
        return Spend(model, at, sent + read + written, received, read, written, usd=usd if priced else None)

    return [spend for spend in map(added, by_model) if spend.input > 0]


def _blocks(message: Row) -> list[Row]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class ClaudeFeed(Feed):
    _side_model = ""
    _earlier_totals: Row | None = None

    def read(self, row: Row) -> None:
        kind = row.get("type")
        if self.source.path.endswith(_SIDE_CALLS):
            self._read_side_call(row, row["attachment"])
        elif kind == "cost-state":
            # Written as a process ends. It includes the session's earlier processes, and for a fork its parent's.
            at = self.progress_at if self._earlier_totals is not None else row["startTime"] / 1000
            priced = not row.get("hasUnknownModelCost")
            self.totals = _totals(at, row["modelUsage"], self._earlier_totals or {}, priced=priced)
            self._earlier_totals = row["modelUsage"]
        elif kind == "system" and row.get("subtype") == "api_error":
            self.error = str(row["error"].get("formatted") or row["error"])
        elif kind == "system" and row.get("subtype") in ("turn_duration", "local_command") and not self.error:
            self.advance("idle", time_of(row))
        elif kind in ("user", "assistant") and not row.get("isMeta"):
            self._read_message(row, row["message"], time_of(row))

    def _read_side_call(self, row: Row, call: Row) -> None:
        """Such as a compaction. One row has what was sent, and a later one what came."""
        self._side_model = call.get("sent", {}).get("model", self._side_model)
        if usage := call.get("came", {}).get("usage"):
            self.count(row["uuid"], time_of(row), lambda: _spend(self._side_model, time_of(row), usage))

    def _read_message(self, row: Row, message: Row, at: float) -> None:
        if row["type"] == "assistant" and message.get("model") != "<synthetic>" and not row.get("isApiErrorMessage"):
            self.count(message.get("id") or row["uuid"], at, lambda: _spend(message["model"], at, message["usage"]))
        blocks = _blocks(message)
        if row.get("isApiErrorMessage"):
            self.phase, self.error = "idle", text_of(blocks)
            return
        for block in blocks:
            if block["type"] == "tool_use":
                self.tools[block["id"]] = block["name"]
            elif block["type"] == "tool_result":
                self.tools.pop(block["tool_use_id"], None)
        if row["type"] == "user":
            self.advance("idle" if text_of(blocks).startswith(_STARTS_NO_TURN) else "model", at)
        else:
            self.advance("model" if message.get("stop_reason") in (None, "tool_use") else "idle", at)


class ClaudeOutput(Output):
    def read(self, row: Row) -> None:
        if row["type"] == "assistant" and row["message"].get("model") != "<synthetic>":
            self.has_replied = True
        elif row["type"] == "result":
            self.reached_cap = row.get("subtype") == "error_max_budget_usd"
            priced = all(each.get("costBasis") != "unknown" for each in row["modelUsage"].values())
            self.totals = _totals(time.time(), row["modelUsage"], {}, priced=priced)


class ClaudeTranscripts(Transcripts):
    folder = FOLDER
    feed, output = ClaudeFeed, ClaudeOutput
    prompt_tools = frozenset({"Bash", "Edit", "Write"})

    def are_off(self, argv: Sequence[str], environment: Mapping[str, str]) -> bool:
        skips = environment.get("CLAUDE_CODE_SKIP_PROMPT_HISTORY", "").strip().lower() in ("1", "true", "yes", "on")
        return skips or "--no-session-persistence" in argv

    def certain(self, search: Search) -> Iterator[Source]:
        for session in search.sessions:
            # Once a transcript is found, only its own folder is searched, and not every project's.
            paths = [source.path for source in search.known if source.path.endswith(f"/{session}.jsonl")]
            for path in paths or map(str, search.folder.glob(f"projects/*/{session}.jsonl")):
                yield Source(path)
                for folder, _, names in os.walk(f"{path.removesuffix('.jsonl')}/subagents"):
                    yield from (Source(f"{folder}/{name}") for name in names if name.endswith((".jsonl", _SIDE_CALLS)))

    def self_report(self, folder: Path, pid: int) -> SelfReport | None:
        said = read_object(folder / "sessions" / f"{pid}.json")
        state = said.get("status") if said.get("status") in ("idle", "busy", "waiting") else None
        return SelfReport(said.get("sessionId"), state, said.get("waitingFor")) if said else None

    def utterances_in(self, row: Row) -> Iterator[Utterance]:
        if row["type"] not in ("user", "assistant") or row.get("isMeta") or row.get("agentId") == "model-calls":
            return
        for block in _blocks(row["message"]):
            if block["type"] == "text":
                yield Utterance(time_of(row), "prompt" if row["type"] == "user" else "said", block["text"])
            elif block["type"] == "tool_use":
                yield Utterance(time_of(row), "tool", call_text(block["name"], block["input"]))
            elif block["type"] == "tool_result":
                yield Utterance(time_of(row), "output", text_of(block.get("content")))


TRANSCRIPTS = ClaudeTranscripts()
