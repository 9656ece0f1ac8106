"""Codex's records: a rollout file for each thread, in a folder for each day. A subagent is a thread."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil

from squadbus.vendors.codex import FOLDER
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
    text_of,
    time_of,
)

_OWN_CONTEXT = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions")


def _spend(model: str, at: float, usage: Row) -> Spend:
    cached = usage.get("cached_input_tokens", 0), usage.get("cache_write_input_tokens", 0)
    return Spend(model, at, usage["input_tokens"], usage["output_tokens"], *cached)


class CodexFeed(Feed):
    """Each reply has a `token_usage_record`. Older versions leave out its model, or have only `token_count`."""

    _model = ""
    _total: Row | None = None
    _has_records = _has_totals = _is_counted = _follows_output = False
    _reply: str | None = None  # The latest, once its items have begun to appear.

    def read(self, row: Row) -> None:
        payload, at = row["payload"], time_of(row)
        kind = payload.get("type", "") if row["type"] in ("event_msg", "response_item") else row["type"]
        if kind == "turn_context":
            self._model = payload["model"]
        elif kind == "token_usage_record":
            self._has_records = self._is_counted = True
            model = payload.get("model") or self._model
            self.count(payload.get("response_id", str(at)), at, lambda: _spend(model, at, payload["usage"]))
        elif kind == "token_count" and (info := payload["info"]) and not self._has_records:
            # A total is repeated until the next reply, also by a resumed or forked thread before its first turn.
            if self._total != (total := info["total_token_usage"]) and self.phase in ("model", "tool"):
                self._has_totals = True
                self.count(f"{self.source.path} {total}", at, lambda: _spend(self._model, at, info["last_token_usage"]))
            self._total = total
        elif kind in ("task_complete", "turn_aborted"):
            self.advance("idle", at)
            self.error = (payload.get("error") or {}).get("message")
            self._close_reply(at, is_whole=kind == "task_complete" and not self.error)
        elif kind == "task_started" or (row["type"] == "response_item" and self.phase in ("model", "tool")):
            self._read_item(kind, payload, at)

    def _read_item(self, kind: str, item: Row, at: float) -> None:
        if kind.endswith("_call") or item.get("role") == "assistant":
            if self._follows_output:
                self._close_reply(at, is_whole=True)
            self._reply = self._reply or f"{self.source.path} {at}"
        if kind.endswith("_call") and "call_id" in item:
            self.tools[item["call_id"]] = item.get("name", kind)
        elif kind.endswith("_output"):
            self.tools.pop(item.get("call_id", ""), None)
            self._follows_output = not self.tools
        self.advance("model", at)

    def _close_reply(self, at: float, *, is_whole: bool) -> None:
        if self._reply and is_whole and not self._is_counted and not self._has_totals:
            self.spends[self._reply] = Spend(at=at)
        self._reply, self._is_counted, self._follows_output = None, False, False


class CodexOutput(Output):
    def read(self, row: Row) -> None:
        if row["type"] == "thread.started":
            self.session = row["thread_id"]
        elif row["type"] == "turn.completed":
            self.totals = [_spend("", time.time(), row["usage"])]
        elif row["item"]["type"] != "error":
            self.has_replied = True


class _Thread(NamedTuple):
    id: str
    parent: str | None
    cwd: str


@lru_cache(maxsize=4096)
def _thread(path: str) -> _Thread:
    """Raises, and so caches nothing, until the first line is whole."""
    meta = read_object(Path(path), first_line=True)["payload"]
    parent = meta.get("parent_thread_id")
    with suppress(*MISFIT):
        parent = parent or meta["source"]["subagent"]["thread_spawn"]["parent_thread_id"]
    return _Thread(meta["id"], parent, meta["cwd"])


def _threads(search: Search) -> dict[str, _Thread]:
    """By path, oldest first: those begun on the day before the process started, or since."""
    threads, day = {}, date.fromtimestamp(search.started) - timedelta(1)
    while day <= date.today():
        folder, day = f"{search.folder}/sessions/{day:%Y/%m/%d}", day + timedelta(1)
        with suppress(OSError):
            for name in sorted(os.listdir(folder)):  # noqa: PTH208
                with suppress(*MISFIT):
                    threads[f"{folder}/{name}"] = _thread(f"{folder}/{name}")
    return threads


class CodexTranscripts(Transcripts):
    folder = FOLDER
    feed, output = CodexFeed, CodexOutput
    prompt_tools = frozenset({"exec_command", "shell", "apply_patch"})

    def are_off(self, argv: Sequence[str], environment: Mapping[str, str]) -> bool:
        return "--ephemeral" in argv

    def certain(self, search: Search) -> Iterator[Source]:
        paths = {source.path for source in search.known}
        for process in search.processes:
            with suppress(psutil.Error):
                paths.update(file.path for file in process.open_files() if "/rollout-" in file.path)
        family = search.sessions | {Path(path).stem[-36:] for path in paths}
        threads = _threads(search)
        while more := {path for path, each in threads.items() if path not in paths and {each.id, each.parent} & family}:
            paths |= more
            family |= {threads[path].id for path in more}
        return map(Source, sorted(paths))

    def likely(self, search: Search) -> list[Source]:
        """A terminal that holds its own rollout open needs no guess. One that uses the shared daemon holds none."""
        if search.is_launched or any(self.certain(search._replace(known=(), sessions=set()))):
            return []
        paths = (path for path, each in _threads(search).items() if each.cwd == search.cwd and not each.parent)
        return [Source(path) for path in paths if Path(path).stat().st_mtime >= search.started]

    def utterances_in(self, row: Row) -> Iterator[Utterance]:
        item = row["payload"]
        kind = item["type"] if row["type"] == "response_item" else ""
        if kind == "message" and item["role"] in ("user", "assistant"):
            if not (text := text_of(item["content"])).startswith(_OWN_CONTEXT):
                yield Utterance(time_of(row), "prompt" if item["role"] == "user" else "said", text)
        elif kind.endswith("_call"):
            arguments = item.get("arguments") or item.get("input") or item.get("action")
            with suppress(*MISFIT):
                arguments = msgspec.json.decode(arguments)
            yield Utterance(time_of(row), "tool", call_text(item.get("name", kind), arguments))
        elif kind.endswith("_output"):
            yield Utterance(time_of(row), "output", text_of(item["output"]))


TRANSCRIPTS = CodexTranscripts()
