"""Reads a backlog: any batch file, a Markdown checklist, or issues as `gh issue list --json` prints them."""

import json
import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.base.text import shorten
from squadbus.control.governance_actions import Job
from squadbus.identity.keys import fingerprint
from squadbus.sdk.batch_files import LARGEST_FILE_BYTES, READERS, parse_jobs

ATTEMPTS = 3  # So that a machine that dies does not leave its tasks for a person to retry.
TITLE_CHARACTERS, KEY_CHARACTERS = 200, 80

_ITEM = re.compile(r"(?P<indent> *)(?:[-*+]|\d+[.)]) +\[(?P<mark>[ xX]?)\](?: +(?P<title>.*)|$)")
_HEADING = re.compile(r"#{1,6} +(.*?)[ #]*")
_FENCE = re.compile(r" *(```|~~~)")
_NOTE = re.compile(r" *\((id|after): *([^()]*)\)", re.I)
_NEEDED_ISSUES = re.compile(r"\b(?:depends on|blocked by)\b:?((?:[ ,]*(?:and )?#\d+)+)", re.I)


class _Issue(msgspec.Struct):
    number: int
    title: str
    body: str | None = None
    state: str = "open"


class _Item(NamedTuple):
    title: str
    is_done: bool
    heading: str
    lines: list[str]


def read_backlog(file: BinaryIO, path: Path | None) -> list[Job]:
    """Each job has a key, by which a later reading knows it. Without a path, the content tells the format."""
    source, content = str(path or "Standard input"), file.read(LARGEST_FILE_BYTES + 1)
    try:
        if len(content) > LARGEST_FILE_BYTES:
            raise ValueError(f"it is over {LARGEST_FILE_BYTES:,} bytes; split it")
        jobs = _parse(content.decode("utf-8-sig"), path)
    except UnicodeDecodeError:
        raise Refused("bad_batch_file", f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise Refused("bad_batch_file", f"{source}: {error}. Nothing was offered.") from None
    return [
        replace(job, key=job.key or _key(job.title), attempts=ATTEMPTS if job.attempts == 1 else job.attempts)
        for job in jobs
    ]


def _parse(text: str, path: Path | None) -> list[Job]:
    suffix = path.suffix.lower() if path else ".json" if text.lstrip().startswith(("[", "{")) else ".md"
    if suffix not in READERS:
        return _checklist(text)
    if suffix == ".json" and (issues := _as_issues(text)) is not None:
        return _issues(issues)
    return parse_jobs(text, suffix, path.parent if path else Path(), str(path or "Standard input"))


def _key(title: str) -> str:
    plain = " ".join(title.casefold().split())
    return plain if len(plain) <= KEY_CHARACTERS else f"{plain[: KEY_CHARACTERS - 9]} {fingerprint(plain, 8)}"


def _as_issues(text: str) -> list[dict[str, Any]] | None:
    with suppress(ValueError, RecursionError):  # The reader of batch files says what is wrong.
        rows = json.loads(text)
        if isinstance(rows, list) and all(isinstance(row, dict) and "number" in row for row in rows):
            return rows
    return None


def _issues(rows: list[dict[str, Any]]) -> list[Job]:
    """An issue waits for those of the list that it "depends on" or is "blocked by"."""
    issues = [issue for issue in msgspec.convert(rows, list[_Issue]) if issue.state.lower() == "open"]
    keys, jobs = {f"#{issue.number}" for issue in issues}, []
    for issue in sorted(issues, key=lambda issue: issue.number):
        body, key = (issue.body or "").replace("\r\n", "\n"), f"#{issue.number}"
        needed = dict.fromkeys(re.findall(r"#\d+", " ".join(_NEEDED_ISSUES.findall(body))))
        after = tuple(other for other in needed if other in keys and other != key)
        jobs.append(Job(f"{shorten(issue.title, TITLE_CHARACTERS)} ({key})", body, key=key, after=after))
    return jobs


def _checklist(text: str) -> list[Job]:
    items = list(_items(text))
    if not items:
        raise ValueError("it has no checklist. Write each task as a line such as `- [ ] Add a login page`")
    jobs: dict[str, Job] = {}
    key_of: dict[str, str | None] = {}  # by id and by title; None for what is ticked
    for item in items:
        notes = {name.lower(): value for name, value in _NOTE.findall(item.title)}
        title = _NOTE.sub("", item.title).strip()
        key = _key(notes.get("id") or title)
        if key in key_of and "id" not in notes:
            key = _key(f"{title} ({item.heading})")
        if key in jobs:
            raise ValueError(f"two tasks are called {key!r}. Give each its own `(id: NAME)`")
        key_of.setdefault(_key(title), None if item.is_done else key)
        key_of[key] = None if item.is_done else key
        if not item.is_done:
            details = textwrap.dedent("\n".join(item.lines)).strip()
            parts = title * (len(title) > TITLE_CHARACTERS), details, item.heading and f"(Listed under: {item.heading})"
            after = tuple(_key(name) for name in notes.get("after", "").split(",") if name.strip())
            jobs[key] = Job(shorten(title, TITLE_CHARACTERS), "\n\n".join(filter(None, parts)), key=key, after=after)
    return [
        replace(job, after=tuple(filter(None, (key_of.get(name, name) for name in job.after)))) for job in jobs.values()
    ]


def _items(text: str) -> Iterator[_Item]:
    """What is indented under an open item, further boxes included, is its instructions."""
    heading, is_fenced = "", False
    lines: list[str] | None = None
    depth = 0
    for line in re.sub(r"<!--.*?(-->|\Z)", "", text, flags=re.S).replace("\xa0", " ").expandtabs(4).splitlines():
        line = line.rstrip()
        is_nested = lines is not None and (is_fenced or not line or len(line) - len(line.lstrip()) > depth)
        is_fenced ^= bool(_FENCE.match(line))
        if lines is not None and is_nested:
            lines.append(line)
        elif is_fenced:
            lines = None
        elif (match := _ITEM.fullmatch(line)) and match["title"]:
            item = _Item(match["title"], match["mark"] in ("x", "X"), heading, [])
            lines, depth = None if item.is_done else item.lines, len(match["indent"])
            yield item
        elif match := _HEADING.fullmatch(line):
            heading, lines = match[1], None
        elif lines == [] and line and not re.match(r" *([-*+>]|\d+[.)])", line):
            lines.append(line)  # A wrapped line need not be indented.
        else:
            lines = None
