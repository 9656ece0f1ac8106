"""The registry of the tools that runs may use."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, get_type_hints

import msgspec

from squadbus.executor.task.machine import ToolCard

Function = TypeVar("Function", bound=Callable[..., Any])
LONGEST_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Tool:
    name: str
    version: int
    function: Callable[..., Any]
    arguments_type: type[msgspec.Struct]
    result_type: Any
    consequential: bool
    seconds: float
    secrets: tuple[str, ...]

    @property
    def card(self) -> ToolCard:
        schema = msgspec.json.schema(self.arguments_type)
        return ToolCard(self.name, self.version, inspect.getdoc(self.function) or "", schema)

    def check(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments with defaults filled in. Raises `msgspec.ValidationError`."""
        return msgspec.structs.asdict(msgspec.convert(arguments, self.arguments_type))


class Registry:
    def __init__(self) -> None:
        self.tools: dict[tuple[str, int], Tool] = {}
        self.source: Path | None = None

    def tool(
        self, *, version: int, consequential: bool = True, seconds: float = 30, secrets: Sequence[str] = ()
    ) -> Callable[[Function], Function]:
        """Register a function whose parameters and result are all annotated.

        `secrets` names the environment variables that its process is given. A consequential tool runs only once an
        operator has approved the exact call.
        """
        if not isinstance(version, int):
            raise ValueError(f"A tool's version is a whole number, not {version!r}.")
        if not 0 < seconds <= LONGEST_SECONDS:
            raise ValueError(f"A tool's `seconds` is above 0 and at most {LONGEST_SECONDS}, not {seconds!r}.")
        if isinstance(secrets, str):
            raise ValueError(f"`secrets` is a list of names. Write secrets=[{secrets!r}].")

        def register(function: Function) -> Function:
            name = function.__name__
            if (name, version) in self.tools:
                raise ValueError(f"The tool {name} version {version} is defined twice.")
            arguments_type, result_type = _signature_types(function)
            self.tools[name, version] = Tool(
                name, version, function, arguments_type, result_type, consequential, seconds, tuple(secrets)
            )
            return function

        return register


def load_registry(source: Path) -> Registry:
    """Run a Python file and return the registry that it names `tools`. Like a script, it can import its neighbours."""
    source = source.resolve()
    sys.path.append(str(source.parent))
    module = sys.modules["squadbus_tools"] = ModuleType("squadbus_tools")  # Annotations are resolved through it.
    module.__file__ = str(source)
    exec(compile(source.read_bytes(), source, "exec", dont_inherit=True), vars(module))
    registry = getattr(module, "tools", None)
    if not isinstance(registry, Registry):
        raise ValueError(f"{source} must define `tools = Registry()`.")
    registry.source = source
    return registry


def _signature_types(function: Callable[..., Any]) -> tuple[type[msgspec.Struct], Any]:
    hints = get_type_hints(function, include_extras=True)
    parameters = inspect.signature(function).parameters
    if untyped := [name for name in (*parameters, "return") if name not in hints]:
        raise ValueError(f"The tool {function.__name__} needs a type annotation for: {', '.join(untyped)}.")
    for name, parameter in parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ValueError(f"The tool {function.__name__} is called with named arguments, which `{name}` is not.")
    for name, hint in hints.items():
        try:
            msgspec.json.schema(hint)
        except TypeError:
            raise ValueError(f"The tool {function.__name__} needs a type that JSON can hold for: {name}.") from None
    fields = [
        (name, hints[name], msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default)
        for name, parameter in parameters.items()
    ]
    return msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True), hints["return"]
