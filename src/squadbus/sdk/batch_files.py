"""Reads a batch's jobs from JSON, JSON lines, YAML or CSV."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import yaml

from squadbus.base.errors import Refused
from squadbus.base.text import shorten
from squadbus.control.deadlines import in_local_zone
from squadbus.control.governance_actions import Job

LARGEST_FILE_BYTES = 4 * 1024 * 1024
MOST_YAML_NODES = 200_000
DEEPEST_YAML = 64
COLUMN_SYNONYMS = {"id": "key", "depends_on": "after", "instructions": "text", "description": "text"}
TEXT_COLUMNS = ("key", "title", "text", "to", "capability", "checker")
LIST_COLUMNS = ("after", "evidence", "files", "closers")
TRUTH = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}

Rows = Iterator[tuple[str, Any]]


def read_jobs(path: Path) -> list[Job]:
    """Return every job of the file, or refuse all of it. Attached `files` are relative to the file's folder."""
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE_BYTES + 1)
    except OSError as error:
        raise Refused("bad_batch_file", f"{path}: {error.strerror}. Nothing was offered.") from error
    return parse_jobs(content, path.suffix, path.parent, str(path))


def parse_jobs(content: bytes | str, suffix: str, folder: Path, source: str = "The input") -> list[Job]:
    """The same for what is not in a file. `suffix`, such as `.json`, says which format it has."""
    place = ""
    jobs = []
    try:
        if (reader := READERS.get(suffix.lower())) is None:
            raise ValueError(f"the name must end in one of {', '.join(READERS)}")
        if len(content) > LARGEST_FILE_BYTES:
            raise ValueError(f"it is over {LARGEST_FILE_BYTES:,} bytes; split it")
        text = content if isinstance(content, str) else content.decode("utf-8-sig")
        for place, row in list(reader(text)):  # noqa: B007 - the handler below names it
            jobs.append(_job(row, folder))
        if not jobs:
            raise ValueError("it holds no jobs")
    except UnicodeDecodeError as error:
        raise Refused("bad_batch_file", f"{source} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, Refused, RecursionError, csv.Error, yaml.YAMLError) as error:
        cause = " ".join((error.message if isinstance(error, Refused) else str(error)).split()).rstrip(".")
        raise Refused("bad_batch_file", f"{source}{place and ', '}{place}: {cause}. Nothing was offered.") from error
    return jobs


def _job(row: Any, folder: Path) -> Job:
    if not isinstance(row, dict):
        raise ValueError("a job must have named fields, among them `title`")
    fields = _unique((_column(name), value) for name, value in row.items() if value not in (None, ""))
    if unknown := [name for name in fields if name not in Job.__struct_fields__]:
        raise ValueError(f"unknown field {unknown[0]!r}; the fields are {', '.join(Job.__struct_fields__)}")
    for name, value in fields.items():
        if name in TEXT_COLUMNS:
            fields[name] = _text(value)
        elif name in LIST_COLUMNS:
            parts = value if isinstance(value, list) else re.split(r"[,;\n]", str(value))
            fields[name] = [_text(part) for part in parts if _text(part)]
        elif name == "approval" and isinstance(value, str):
            fields[name] = TRUTH.get(value.lower(), value)
        elif name == "deadline":
            fields[name] = in_local_zone(str(value))
    if "title" not in fields:
        raise ValueError("it has no `title`")
    try:
        job = msgspec.convert(fields, Job, strict=False)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$.")
        name = re.split(r"\W", path)[0]
        raise ValueError(f"`{name}` cannot be {shorten(repr(fields.get(name)), 60)}. {cause}") from None
    return msgspec.structs.replace(job, files=tuple(str(folder / name) for name in job.files))


def _column(name: str) -> str:
    plain = re.sub(r"[\s-]+", "_", name.strip().lower())
    return COLUMN_SYNONYMS.get(plain, plain)


def _text(value: Any) -> Any:
    if isinstance(value, int | float):
        return json.dumps(value)
    return value.strip() if isinstance(value, str) else value


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"{name!r} is given twice")
        found[name] = value
    return found


def _parse_json(text: str) -> Any:
    return json.loads(text, object_pairs_hook=_unique)


def _listed(document: Any) -> Rows:
    jobs = document["jobs"] if isinstance(document, dict) and list(document) == ["jobs"] else document
    if not isinstance(jobs, list):
        raise ValueError("it must hold a list of jobs, alone or under `jobs`")
    return ((f"job {number}", job) for number, job in enumerate(jobs, 1))


def _json_lines(text: str) -> Rows:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            if line.strip():
                yield f"line {number}", _parse_json(line)
        except ValueError as error:
            raise ValueError(f"line {number} is not one JSON object ({getattr(error, 'msg', error)})") from error


def _yaml(text: str) -> Rows:
    nodes_left = MOST_YAML_NODES

    def build(node: yaml.Node | None, depth: int) -> Any:
        nonlocal nodes_left
        nodes_left -= 1
        if nodes_left < 0 or depth > DEEPEST_YAML:
            raise ValueError("it is too large or too deep once its aliases are expanded")
        if isinstance(node, yaml.SequenceNode):
            return [build(child, depth + 1) for child in node.value]
        if isinstance(node, yaml.MappingNode):
            mapping = _unique((str(key.value), build(value, depth + 1)) for key, value in node.value)
            merged = mapping.pop("<<", [])
            for defaults in merged if isinstance(merged, list) else [merged]:
                mapping = msgspec.convert(defaults, dict) | mapping
            return mapping
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _plain_scalar(node.value)
        return None

    return _listed(build(yaml.compose(text, yaml.BaseLoader), 0))


def _plain_scalar(text: str) -> Any:
    """Only what JSON would spell the same way stops being text: `NO`, `01234` and `1.10` stay as they were typed."""
    if text in ("", "~"):
        return None
    with suppress(ValueError):
        value = json.loads(text.lower())
        if json.dumps(value) == text.lower():
            return value
    return text


def _csv(text: str) -> Rows:
    lines = list(io.StringIO(text, newline=None))
    start, delimiter = _find_header(lines)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    header = [name.strip() for name in next(reader)]
    for cells in reader:
        place = f"line {start + reader.line_num}"
        filled = [(index, cell.strip()) for index, cell in enumerate(cells) if cell.strip()]
        if not filled or [cell.strip() for cell in cells] == header:
            continue
        if any(index >= len(header) or not header[index] for index, _ in filled):
            raise ValueError(f"{place} has a value under no column; quote values that hold {delimiter!r}")
        row = _unique((_column(header[index]), cell) for index, cell in filled)
        try:
            yield place, (row | {"data": _parse_json(row["data"])} if "data" in row else row)
        except ValueError as error:
            raise ValueError(f"{place}: `data` must be JSON ({error})") from error


def _find_header(lines: list[str]) -> tuple[int, str]:
    """A spreadsheet may have a caption above the table, and its separator depends on the country."""
    for index, line in enumerate(lines[:20]):
        for delimiter in ",;\t|":
            if "title" in map(_column, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])):
                return index, delimiter
    raise ValueError("it needs a header row with a `title` column")


READERS: dict[str, Callable[[str], Rows]] = {
    ".json": lambda text: _listed(_parse_json(text)),
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".yaml": _yaml,
    ".yml": _yaml,
    ".csv": _csv,
    ".tsv": _csv,
}
