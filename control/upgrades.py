"""What has changed since earlier versions of the rules, so that their records still replay and still verify.

A record is never rewritten. To rename or remove a field of a row or of a command, list it in `MOVED`, and never use its
old name again. To change a decision, raise `RULES_VERSION` and keep the old branch under `txn.rules`. List in `ADDED`
each field that the new rules write in an event that the old rules also made.
"""

from typing import Any

from squadbus.control.ledger import Event

# A table's name or a command's tag -> a field's old path -> its new name, or None if it is gone.
# A path such as "proof.by" goes into a nested model, or into each of a list of them.
MOVED: dict[str, dict[str, str | None]] = {}

# The version of the rules -> table -> fields
ADDED: dict[int, dict[str, frozenset[str]]] = {
    2: {
        "handoff": frozenset({"claimed_at", "deadline_is_duration", "editors", "review"}),
        "approval": frozenset({"lasting"}),
        "link": frozenset({"known"}),
        "pause": frozenset({"now"}),
    },
}


def upgraded(event: Event) -> dict[str, Any]:
    """An event's fields under today's names."""
    return renamed(event.table, event.fields or {})


def renamed(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    for path, new_name in MOVED.get(name, {}).items():
        fields = _move(fields, path.split("."), new_name)
    return fields


def added_since(version: int, table: str) -> set[str]:
    return {field for later, tables in ADDED.items() if later > version for field in tables.get(table, ())}


def _move(value: Any, path: list[str], new_name: str | None) -> Any:
    if isinstance(value, list | tuple):
        return [_move(one, path, new_name) for one in value]
    if not isinstance(value, dict) or path[0] not in value:
        return value
    if len(path) > 1:
        return value | {path[0]: _move(value[path[0]], path[1:], new_name)}
    others = {name: kept for name, kept in value.items() if name != path[0]}
    return others if new_name is None else others | {new_name: value[path[0]]}
