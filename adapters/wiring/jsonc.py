"""Edits to JSON with comments that leave every other byte as its owner wrote it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

_SKIPPED = re.compile(r"(?:[\s\ufeff]+|//[^\n]*|/\*.*?\*/)*", re.DOTALL)
_DECODER = json.JSONDecoder()
_CLOSERS = {"{": "}", "[": "]"}


@dataclass
class _Node:
    start: int  # of the key, for an object's member
    end: int
    value: Any
    key: str | None = None
    comma: int | None = None
    opening: int = 0
    children: list["_Node"] = field(default_factory=list)


def read(text: str) -> Any:
    return _parse(text).value


def insert(text: str, path: Sequence[str], key: str | None, value: Any) -> str:
    """Add a last member to the object at `path` or, with no key, a last item to the array there."""
    root = _parse(text)
    parent = _find(root, path)
    newline = "\r\n" if "\r\n" in text else "\n"
    step = (root.children and _indent_at(text, root.children[0].start)) or "  "
    outer = _indent_at(text, parent.opening)
    item = ("" if key is None else f"{json.dumps(key)}: ") + json.dumps(value, indent=step, ensure_ascii=False)
    item = f"\n{item}".replace("\n", newline + outer + step)
    closing = parent.end - 1
    at = len(text[:closing].rstrip())
    if not parent.children:
        return text[:at] + item + (text[at:closing] or newline + outer) + text[closing:]
    last = parent.children[-1]
    if last.comma is not None:
        return f"{text[:at]}{item},{text[at:]}"
    return f"{text[: last.end]},{text[last.end : at]}{item}{text[at:]}"


def remove(text: str, path: Sequence[str], key: str | int) -> str:
    """The inverse of `insert`."""
    parent = _find(_parse(text), path)
    index = key if isinstance(key, int) else _index_of(parent, key)
    node = parent.children[index]
    # The line break before the item goes with it, unless it is all that ends a comment.
    before, after = text[: node.start].rstrip(), text[node.end :]
    if node.comma is not None:
        after = text[node.end : node.comma] + text[node.comma + 1 :]
    if "//" in before.rpartition("\n")[2] and not after.lstrip(" \t\r").startswith("\n"):
        before = text[: node.start]
    if node.comma is None and index and (comma := parent.children[index - 1].comma):
        before = before[:comma] + before[comma + 1 :]
    if len(before) == parent.opening + 1 and after.lstrip()[0] in "}]":
        after = after.lstrip()
    return before + after


def _indent_at(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _index_of(parent: _Node, key: str) -> int:
    """Of a key that is repeated, the last one counts."""
    return max(index for index, child in enumerate(parent.children) if child.key == key)


def _find(node: _Node, path: Sequence[str]) -> _Node:
    for key in path:
        node = node.children[_index_of(node, key)]
    return node


def _skip(text: str, at: int) -> int:
    skipped = _SKIPPED.match(text, at)
    assert skipped
    return skipped.end()


def _parse(text: str) -> _Node:
    root = _parse_value(text, _skip(text, 0))
    if (rest := _skip(text, root.end)) < len(text):
        raise json.JSONDecodeError("Extra data", text, rest)
    return root


def _parse_value(text: str, start: int) -> _Node:
    closer = _CLOSERS.get(text[start : start + 1])
    if closer is None:
        value, end = _DECODER.raw_decode(text, start)
        return _Node(start, end, value)
    children: list[_Node] = []
    at = _skip(text, start + 1)
    while not text.startswith(closer, at):
        if children and children[-1].comma is None:
            raise json.JSONDecodeError(f"Expecting ',' or '{closer}'", text, at)
        child = _parse_member(text, at) if closer == "}" else _parse_value(text, at)
        children.append(child)
        at = _skip(text, child.end)
        if text.startswith(",", at):
            child.comma, at = at, _skip(text, at + 1)
    value = {child.key: child.value for child in children} if closer == "}" else [child.value for child in children]
    return _Node(start, at + 1, value, opening=start, children=children)


def _parse_member(text: str, start: int) -> _Node:
    key, end = _DECODER.raw_decode(text, start)
    colon = _skip(text, end)
    if not isinstance(key, str) or not text.startswith(":", colon):
        raise json.JSONDecodeError("Expecting a quoted name and ':'", text, start)
    node = _parse_value(text, _skip(text, colon + 1))
    node.start, node.key = start, key
    return node
