"""One turn of an agent: what it said and asked for on the way, and how it ended."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Literal, NamedTuple

from squadbus.vendors.acp import Profile
from squadbus.work.acp.calls import Json, Request, ToolCall, table
from squadbus.work.log import Kind

Ending = Literal["answered", "denied", "failed", "out_of_quota", "logged_out"]
Log = Callable[[Kind, str], None]

AUTH_REQUIRED, QUOTA_EXCEEDED = -32000, -32003
_QUOTA = re.compile(r"\b(402|429)\b|quota|(rate|usage|spend\w*|session|weekly)[ _-]?limit|credit|billing", re.I)
_LOGIN = re.compile(r"\b401\b|unauthori[sz]ed|authenticat|api[ _-]?key|\blog ?in\b", re.I)
_STOPS = {
    "max_tokens": "The model ran out of tokens before it had finished.",
    "max_turn_requests": "The agent reached its limit of model calls for one turn.",
    "refusal": "The model refused to go on.",
    "cancelled": "The agent broke off its turn.",
}


class Turn(NamedTuple):
    ending: Ending  # `denied` means that a denial ended it, as it does with several vendors
    words: str  # what it said after its last tool call, or the error


def failure(code: int | None, message: str, data: object = None) -> Turn:
    detail = table(data).get("details") or table(data).get("message") or (data and json.dumps(data)) or ""
    text = _well_formed(message if str(detail) in message else f"{message}: {detail}")
    if code in (QUOTA_EXCEEDED, 402, 429) or _QUOTA.search(text):
        return Turn("out_of_quota", text)
    return Turn("logged_out" if code in (AUTH_REQUIRED, 401) or _LOGIN.search(text) else "failed", text)


class Listener:
    """Takes the updates of one turn."""

    def __init__(self, profile: Profile, log: Log) -> None:
        self._profile, self._log = profile, log
        self._calls: defaultdict[str, ToolCall] = defaultdict(ToolCall)
        self._logged: set[str] = set()
        self._chunks: list[str] = []
        self._was_denied = False  # and has done nothing since

    def see(self, update: Json) -> None:
        kind, call_id = update.get("sessionUpdate"), str(update.get("toolCallId"))
        if kind == "agent_message_chunk" and (text := table(update.get("content")).get("text")):
            if not (self._profile.notice_words and re.match(self._profile.notice_words, str(text))):
                self._chunks.append(str(text))
        elif kind in ("tool_call", "tool_call_update"):
            self._call(call_id).update(update)
            if update.get("status") in ("completed", "failed"):
                self._log_call(call_id, " (failed)" * (update["status"] == "failed"))

    def request(self, message: Json) -> Request:
        call = self._call(str(message.get("toolCallId")))
        call.update(message)
        return call.request(self._profile)

    def denied(self) -> None:
        self._take_words()
        self._was_denied = True

    def end(self, stop_reason: str) -> Turn:
        *_, before, last_chunk = "", "", *self._chunks
        words, pattern = self._take_words(), self._profile.error_words
        # An error comes last, in one piece, and not as part of a sentence that the model was streaming.
        if pattern and re.match(pattern, last_chunk.lstrip("\n")) and not before.endswith((" ", "`", '"')):
            return failure(None, last_chunk.strip())
        if self._was_denied and (stop_reason == "cancelled" or not words):
            return Turn("denied", words)
        if stop_reason != "end_turn":
            return Turn("failed", f"{_STOPS.get(stop_reason, f'The turn ended with {stop_reason!r}.')} {words}".strip())
        return Turn("answered", words)

    def close(self) -> None:
        """Logs what a turn that was cut short had said, and had begun."""
        self._take_words()
        for call_id in self._calls:
            self._log_call(call_id, " (not finished)")

    def _log_call(self, call_id: str, remark: str) -> None:
        if call_id not in self._logged:
            self._logged.add(call_id)
            self._log("tool", _well_formed(f"{self._calls[call_id].request(self._profile)}{remark}"))

    def _call(self, call_id: str) -> ToolCall:
        if call_id not in self._calls:
            self._take_words()
            self._was_denied = False
        return self._calls[call_id]

    def _take_words(self) -> str:
        words, self._chunks = _well_formed("".join(self._chunks)).strip(), []
        if words:
            self._log("said", words)
        return words


def _well_formed(text: str) -> str:
    """An agent in JavaScript may split a character's two halves over two chunks, or cut one off."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
