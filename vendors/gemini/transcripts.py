"""Gemini CLI's records: a chat file for each session and subagent, in which a message recurs as it changes."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from squadbus.vendors.gemini import FOLDER
from squadbus.vendors.transcripts import (
    MISFIT,
    Feed,
    Output,
    Row,
    Search,
    Source,
    Spend,
    Transcripts,
    Utterance,
    call_text,
    read_object,
    rows,
    text_of,
    time_of,
)

_ENDED = ("success", "error", "cancelled")


def _is_prompt(row: Row) -> bool:
    return row.get("type") == "user" and "<session_context>" not in str(row["content"])[:40]


def _spend(row: Row) -> Spend:
    tokens = row["tokens"]
    sent, received = tokens["input"] + tokens.get("tool", 0), tokens["output"] + tokens.get("thoughts", 0)
    return Spend(row["model"], time_of(row), sent, received, tokens.get("cached", 0))


class GeminiFeed(Feed):
    def read(self, row: Row) -> None:
        kind = row.get("type")
        if kind == "error":
            self.phase, self.error = "idle", str(row["content"])
        elif kind == "info" and "cancelled" in str(row["content"]):
            self.advance("idle", time_of(row))
        elif _is_prompt(row):
            self.tools.clear()
            self.advance("model", time_of(row))
        elif kind == "gemini":
            if "tokens" in row or "model" in row:  # It also writes messages of its own in the model's name.
                self.count(row["id"], time_of(row), lambda: _spend(row))
            calls = row.get("toolCalls", [])
            self.tools = {call["id"]: call["name"] for call in calls if call["status"] not in _ENDED}
            goes_on = any(call["status"] != "cancelled" for call in calls)
            self.advance("model" if goes_on else "idle", max(map(time_of, [row, *calls])))


class GeminiOutput(Output):
    def read(self, row: Row) -> None:
        if row["type"] == "tool_use" or row.get("role") == "assistant":
            self.has_replied = True
        elif row["type"] == "result":
            self.totals = [
                Spend(
                    model,
                    time_of(row),
                    used["input_tokens"],
                    used["total_tokens"] - used["input_tokens"],
                    used["cached"],
                )
                for model, used in row["stats"]["models"].items()
            ]


class GeminiTranscripts(Transcripts):
    folder = FOLDER
    feed, output = GeminiFeed, GeminiOutput
    prompt_tools = frozenset({"run_shell_command", "write_file", "replace"})

    def certain(self, search: Search) -> Iterator[Source]:
        chats = {Path(source.path) for source in search.known if "/chats/session-" in source.path}
        for session in search.sessions:
            if not any(self.is_named(source, session) for source in search.known):
                chats.update(search.folder.glob(f"tmp/*/chats/session-*-{session[:8]}.jsonl"))
        # A chat's name ends with the start of the session's id, which names its subagents' folder.
        for chat in sorted(chats):
            yield from (Source(str(path)) for path in [chat, *chat.parent.glob(f"{chat.stem[-8:]}-*/*.jsonl")])

    def likely(self, search: Search) -> list[Source]:
        project = read_object(search.folder / "projects.json").get("projects", {}).get(search.cwd)
        paths = sorted(search.folder.glob(f"tmp/{project}/chats/session-*.jsonl"))
        return [Source(str(path)) for path in paths if path.stat().st_mtime >= search.started]

    def is_named(self, source: Source, session: str) -> bool:
        return source.path.endswith(f"-{session[:8]}.jsonl")

    def utterances(self, source: Source) -> Iterator[Utterance]:
        for row in {str(row["id"]): row for row in rows(source) if "id" in row}.values():
            with suppress(*MISFIT):
                yield from self.utterances_in(row)

    def utterances_in(self, row: Row) -> Iterator[Utterance]:
        if _is_prompt(row) or row["type"] in ("gemini", "error"):
            yield Utterance(time_of(row), "prompt" if row["type"] == "user" else "said", text_of(row["content"]))
        for call in row.get("toolCalls", ()):
            yield Utterance(time_of(row), "tool", call_text(call["name"], call["args"]))
            for part in call.get("result") or ():
                response = part["functionResponse"]["response"]
                text = str(response.get("output") or response.get("error") or "")
                bare = text.removeprefix("<untrusted_context>\n").removesuffix("\n</untrusted_context>")
                yield Utterance(time_of(call), "output", bare)


TRANSCRIPTS = GeminiTranscripts()
