"""Finds the protocol in the code, so that nothing new can be left out of what is published."""

import ast
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, get_args, get_origin

import msgspec

from squadbus.bus.rpc.calls import Action
from squadbus.bus.wire.frames import Frame
from squadbus.control.core.transaction import command, outside_input

ROOT = Path(__file__).parents[1]
_WIRE_FOLDERS = ("identity", "bus", "control", "presence", "hub")
# What can put a refusal on the wire: the rules, the server that reads calls, and the hub's own services.
_REFUSING = (
    "control/**/*.py",
    "bus/rpc/server.py",
    "bus/wire/limits.py",
    "bus/wire/links.py",
    "identity/names.py",
    "hub/admission.py",
    "hub/history/*.py",
    "hub/links/keeper.py",
)


@cache
def modules() -> list[ModuleType]:
    paths = [path.relative_to(ROOT) for folder in _WIRE_FOLDERS for path in sorted((ROOT / folder).rglob("[!_]*.py"))]
    return [import_module(".".join(("squadbus", *path.with_suffix("").parts))) for path in paths]


def frame_bodies() -> dict[str, Any]:
    """`MAIL_FRAME`, a decoder of `Frame[Mail]`, gives "mail"."""
    return {
        name.strip("_").removesuffix("_FRAME").lower(): get_args(value.type)[0]
        for module in modules()
        for name, value in vars(module).items()
        if isinstance(value, msgspec.json.Decoder) and get_origin(value.type) is Frame
    }


def actions() -> dict[str, type[Action[Any]]]:
    """What a client may send, by `SERVICE.ACTION`."""
    found = {
        f"{value.service}.{value.__struct_config__.tag}": value
        for module in modules()
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Action) and _is_sent_by_clients(value)
    }
    return dict(sorted(found.items()))


def is_command(action: type[Action[Any]]) -> bool:
    modules()  # importing the rules files them
    return action in command


def _is_sent_by_clients(action: type[Action[Any]]) -> bool:
    is_base = action.__struct_config__.tag == action.__name__
    is_part = any(base in command for base in action.__mro__[1:]) and action not in command  # such as a batch's job
    return not (is_base or is_part or action in outside_input)


def refusals() -> dict[str, str]:
    """Each code that a hub's service answers with, and one of its messages."""
    found: dict[str, str] = {}
    for pattern in _REFUSING:
        for path in sorted(ROOT.glob(pattern)):
            for code, message in _refusals_in(path):
                found[code] = max(found.get(code, ""), message, key=_telling)
    return dict(sorted(found.items()))


def _telling(message: str) -> tuple[bool, int]:
    """Short messages are the general ones, unless they are nearly all blanks."""
    return len(message.replace("…", "").split()) > 3, -len(message) if message else -1000


def _refusals_in(path: Path) -> Iterator[tuple[str, str]]:
    tree = ast.parse(path.read_text(encoding="utf-8"))
    module = import_module(".".join(("squadbus", *path.relative_to(ROOT).with_suffix("").parts)))
    for scope in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)):
        assignments = (node for node in ast.walk(scope) if isinstance(node, ast.Assign))
        names = {ast.unparse(node.targets[0]): node.value for node in assignments}
        for call in (node for node in ast.walk(scope) if isinstance(node, ast.Call)):
            keywords = {keyword.arg: keyword.value for keyword in call.keywords}
            given = (
                call.args if ast.unparse(call.func) == "Refused" else [keywords.get("code"), keywords.get("message")]
            )
            code, message = (names.get(node.id, node) if isinstance(node, ast.Name) else node for node in given)
            for text in _codes(code, module):
                yield text, _template(message)


def _codes(node: ast.expr | None, module: ModuleType) -> list[str]:
    if isinstance(node, ast.IfExp):
        return _codes(node.body, module) + _codes(node.orelse, module)
    value = getattr(module, node.id, None) if isinstance(node, ast.Name) else getattr(node, "value", None)
    return [value] if isinstance(value, str) else []


def _template(node: ast.expr | None) -> str:
    if isinstance(node, ast.JoinedStr):
        return "".join(_template(part) or "…" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
