"""One thing that squadbus adds to a configuration file, and how it goes in and out of that file's text."""

import tomllib
from typing import Any

from squadbus.adapters.wiring import jsonc
from squadbus.vendors.wiring import Entry


def blank(entry: Entry) -> str:
    return "{}\n" if entry.kind in ("member", "item", "setting") else ""


def existing_depth(text: str, entry: Entry) -> int:
    """How many steps of the entry's path the file has already."""
    return _follow(text, entry)[0]


def is_present(text: str, entry: Entry) -> bool:
    depth, found = _follow(text, entry)
    if entry.kind in ("default", "setting"):
        return depth == 1
    return depth == len(entry.path) and (entry.value in found if entry.kind == "item" else found == entry.value)


def add(text: str, entry: Entry) -> str:
    if is_present(text, entry):
        return text
    path, depth = entry.path, existing_depth(text, entry)
    if entry.kind == "file":
        return str(entry.value)
    if entry.kind == "default":
        body = text.lstrip("\ufeff")
        return text.removesuffix(body) + _as_toml(text, entry) + body
    if depth == len(path):
        if entry.kind == "item":
            return jsonc.insert(text, path, None, entry.value)
        raise ValueError(f"it already has its own {'.'.join(path)}; remove or rename that")
    if entry.kind == "table":
        return _add_table(text, entry)
    value = _nested(path[depth + 1 :], [entry.value] if entry.kind == "item" else entry.value)
    return jsonc.insert(text, path[:depth], path[depth], value)


def remove(text: str, entry: Entry, kept_depth: int) -> str:
    """Take the entry out, and with it the containers below `kept_depth` that it leaves empty."""
    if entry.kind == "file":
        return ""
    if entry.kind == "default":
        return text if kept_depth else text.replace(_as_toml(text, entry), "", 1)
    path, (depth, found) = entry.path, _follow(text, entry)
    if depth < len(path) or (entry.kind == "item" and entry.value not in found):
        return text
    if entry.kind == "setting" and (kept_depth or len(jsonc.read(text)) > 1):  # What is left may need it.
        return text
    if entry.kind == "table":
        return _remove_table(text, entry)
    if entry.kind == "item":
        text = jsonc.remove(text, path, found.index(entry.value))
    else:
        text, path = jsonc.remove(text, path[:-1], path[-1]), path[:-1]
    while len(path) > kept_depth and not _at(jsonc.read(text), path):
        text, path = jsonc.remove(text, path[:-1], path[-1]), path[:-1]
    return text


def _follow(text: str, entry: Entry) -> tuple[int, Any]:
    if entry.kind == "file":
        return 0, text
    found = tomllib.loads(text.lstrip("\ufeff")) if entry.kind in ("table", "default") else jsonc.read(text)
    for depth, key in enumerate(entry.path):
        if not isinstance(found, dict):
            raise ValueError(f"{'.'.join(entry.path[:depth]) or 'its top level'} is not an object")
        if key not in found:
            return depth, None
        found = found[key]
    if entry.kind == "item" and not isinstance(found, list):
        raise ValueError(f"{'.'.join(entry.path)} is not a list")
    return len(entry.path), found


def _at(value: Any, path: tuple[str, ...]) -> Any:
    return _at(value[path[0]], path[1:]) if path else value


def _nested(path: tuple[str, ...], value: Any) -> Any:
    return {path[0]: _nested(path[1:], value)} if path else value


def _as_toml(text: str, entry: Entry) -> str:
    """With the line ends of `text`."""
    import tomlkit  # The hook daemon only reads settings, and is smaller without it.

    added = ("\n" if entry.kind == "table" else "") + tomlkit.dumps(_nested(entry.path, entry.value))
    return added.replace("\n", "\r\n") if "\r\n" in text else added


def _add_table(text: str, entry: Entry) -> str:
    """Appended as text where TOML allows that, so that removing it restores the file exactly."""
    import tomlkit

    appended = text + _as_toml(text, entry)
    try:
        _follow(appended, entry)
    except ValueError:  # The parent is an inline table.
        document = tomlkit.parse(text)
        _at(document, entry.path[:-1])[entry.path[-1]] = entry.value
        return document.as_string()
    return appended


def _remove_table(text: str, entry: Entry) -> str:
    import tomlkit

    table = _as_toml(text, entry)
    if table in text and is_present(text, entry):
        before, _, after = text.partition(table)
        return before + ("\n" if after and before and not before.endswith("\n") else "") + after
    document = tomlkit.parse(text)
    del _at(document, entry.path[:-1])[entry.path[-1]]
    return document.as_string()
