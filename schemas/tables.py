"""The protocol page's tables."""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any, get_args, get_origin

import msgspec

from schemas.catalog import actions, is_command, refusals
from squadbus.bus import files
from squadbus.bus.rpc import calls
from squadbus.bus.rpc.calls import result_type
from squadbus.bus.wire import limits
from squadbus.control.lifecycle import TRANSITIONS

# Codes whose messages are the parser's, or too various for one to stand for all.
_GENERAL = {
    "bad_path": "A path or glob cannot be used, and why.",
    "invalid": "A field is unknown, missing or out of range, or fields contradict each other.",
    "malformed": "A request in the lobby cannot be read.",
    "too_large": "This is over a limit, and which.",
    "unknown_action": "The service has no such action.",
}


def action_table() -> str:
    rows = []
    for action in actions().values():
        fields = [f"**{field.name}**" if field.required else field.name for field in msgspec.structs.fields(action)]
        kind = "command" if is_command(action) else "question" if action.service == "control" else action.service
        summary = " ".join(inspect.cleandoc(action.__doc__ or "").partition("\n\n")[0].split())
        tag = f"`{action.__struct_config__.tag}`"
        rows.append((tag, kind, ", ".join(fields), _type_name(result_type(action)), summary))
    return _table(("Action", "Kind", "Fields", "Result", "Meaning"), sorted(rows, key=lambda row: row[1]))


def refusal_table() -> str:
    rows = ((f"`{code}`", _GENERAL.get(code, message)) for code, message in refusals().items())
    return _table(("Code", "What it says"), rows)


def limit_table() -> str:
    values = {name: value for module in (limits, calls, files) for name, value in vars(module).items()}
    rows = [(f"`{name}`", f"{value:,}") for name, value in values.items() if name.startswith("MAX_")]
    return _table(("Limit", "Value"), rows)


def lifecycle_table() -> str:
    rows = ((event, ", ".join(sources), state) for event, (sources, state) in TRANSITIONS.items())
    return _table(("Event", "From", "To"), rows)


def _type_name(result: Any) -> str:
    if get_origin(result) in (list, tuple):
        return f"list of {_type_name(get_args(result)[0])}"
    if parts := get_args(result):
        return " or ".join(map(_type_name, parts))
    return "null" if result in (None, type(None)) else str(result.__name__)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


TABLES = {"actions": action_table, "refusals": refusal_table, "limits": limit_table, "lifecycle": lifecycle_table}
