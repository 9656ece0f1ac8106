"""Copilot CLI's records: a file of events for each session."""

from collections.abc import Iterator

from squadbus.vendors.copilot import FOLDER
from squadbus.vendors.transcripts import Row, Search, Source, Transcripts, Utterance, call_text, time_of


class CopilotTranscripts(Transcripts):
    folder = FOLDER

    def certain(self, search: Search) -> Iterator[Source]:
        return (Source(f"{search.folder}/session-state/{session}/events.jsonl") for session in search.sessions)

    def utterances_in(self, row: Row) -> Iterator[Utterance]:
        kind, event = row["type"], row["data"]
        if kind in ("user.message", "assistant.message"):
            yield Utterance(time_of(row), "prompt" if kind == "user.message" else "said", event["content"])
        elif kind == "tool.execution_start":
            yield Utterance(time_of(row), "tool", call_text(event["toolName"], event["arguments"]))
        elif kind == "tool.execution_complete":
            text = event["result"]["content"] if "result" in event else event["error"]["message"]
            yield Utterance(time_of(row), "output", text)


TRANSCRIPTS = CopilotTranscripts()
