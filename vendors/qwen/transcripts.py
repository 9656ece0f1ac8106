"""Qwen Code's records: a chat file for each session."""

from collections.abc import Iterator

from squadbus.vendors.qwen import FOLDER
from squadbus.vendors.transcripts import Row, Search, Source, Transcripts, Utterance, call_text, time_of


class QwenTranscripts(Transcripts):
    folder = FOLDER

    def certain(self, search: Search) -> Iterator[Source]:
        for session in search.sessions:
            yield from (Source(str(path)) for path in search.folder.glob(f"projects/*/chats/{session}.jsonl"))

    def utterances_in(self, row: Row) -> Iterator[Utterance]:
        for part in row["message"]["parts"]:
            if call := part.get("functionCall"):
                yield Utterance(time_of(row), "tool", call_text(call["name"], call["args"]))
            elif result := part.get("functionResponse"):
                response = result["response"]
                yield Utterance(time_of(row), "output", str(response.get("output") or response.get("error") or ""))
            elif not part.get("thought"):
                yield Utterance(time_of(row), "prompt" if row["type"] == "user" else "said", part.get("text", ""))


TRANSCRIPTS = QwenTranscripts()
