"""The registry of the tools that runs may use."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, create_model

from squadbus.executor.task.machine import ToolCard
from squadbus.executor.task.type_checks import for_pydantic

Function = TypeVar("Function", bound=Callable[..., Any])
LONGEST_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Tool:
    name: str
    version: int
    function: Callable[..., Any]
    arguments_type: type[BaseModel]
    result_type: TypeAdapter[Any]
    consequential: bool
    seconds: float
    secrets: tuple[str, ...]

    @property
    def card(self) -> ToolCard:
        schema = self.arguments_type.model_json_schema()
        return ToolCard(self.name, self.version, inspect.getdoc(self.function) or "", schema)

    def check(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments with defaults filled in. Raises ValueError."""
        checked = self.arguments_type.model_validate(arguments)
        return {field.alias or name: getattr(checked, name) for name, field in self.arguments_type.model_fields.items()}

    def as_json(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the function will get them, for whoever approves the call."""
        return self.arguments_type.model_validate(arguments).model_dump(mode="json", by_alias=True)

    def result_as_json(self, result: Any) -> Any:
        return self.result_type.dump_python(self.result_type.validate_python(result), mode="json")


def complaint_of(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)[:300]
    places = ((".".join(map(str, one["loc"])), one["msg"]) for one in error.errors()[:5])
    return "; ".join(f"{place}: {message}" if place else message for place, message in places)[:500]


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


def _signature_types(function: Callable[..., Any]) -> tuple[type[BaseModel], TypeAdapter[Any]]:
    hints = get_type_hints(function, include_extras=True)
    parameters = inspect.signature(function).parameters
    if untyped := [name for name in (*parameters, "return") if name not in hints]:
        raise ValueError(f"The tool {function.__name__} needs a type annotation for: {', '.join(untyped)}.")
    for name, parameter in parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ValueError(f"The tool {function.__name__} is called with named arguments, which `{name}` is not.")
    for name, hint in hints.items():
        try:
            hints[name] = for_pydantic(hint)
        except TypeError:
            raise ValueError(f"The tool {function.__name__} needs a type that JSON can hold for: {name}.") from None
    # By alias, since pydantic keeps some names, such as `schema` and `_limit`, from being a field's.
    fields: dict[str, Any] = {
        f"argument_{name}": (hints[name], Field(... if given.default is given.empty else given.default, alias=name))
        for name, given in parameters.items()
    }
    return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields), TypeAdapter(hints["return"])
