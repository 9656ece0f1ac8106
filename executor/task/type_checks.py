"""A tool's annotations as checks. pydantic reads them, except those that are written for msgspec."""

from dataclasses import is_dataclass
from typing import Annotated, Any, get_args, get_type_hints, is_typeddict

import msgspec
from pydantic import PlainSerializer, PlainValidator, TypeAdapter, WithJsonSchema


def for_pydantic(hint: Any) -> Any:
    """Raises TypeError if JSON cannot hold it."""
    if not _is_for_msgspec(hint, set()):
        try:
            TypeAdapter(hint).json_schema()
        except (TypeError, RuntimeError) as error:
            raise TypeError(error) from None
        return hint
    (schema,), definitions = msgspec.json.schema_components([hint], ref_template="{name}")
    return Annotated[
        Any,
        PlainValidator(lambda value: msgspec.convert(msgspec.to_builtins(value), hint, strict=False)),
        PlainSerializer(lambda value: msgspec.to_builtins(value)),
        WithJsonSchema(_inlined(schema, definitions)),
    ]


def _is_for_msgspec(hint: Any, seen: set[type]) -> bool:
    """pydantic refuses a Struct, and would silently ignore the limits in a Meta."""
    if isinstance(hint, msgspec.Meta) or (isinstance(hint, type) and issubclass(hint, msgspec.Struct)):
        return True
    parts = get_args(hint)
    if isinstance(hint, type) and hint not in seen and (is_dataclass(hint) or is_typeddict(hint)):
        seen.add(hint)
        parts = tuple(get_type_hints(hint, include_extras=True).values())
    return any(_is_for_msgspec(part, seen) for part in parts)


def _inlined(schema: Any, definitions: dict[str, Any]) -> Any:
    """A type that holds itself is shown once."""
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if isinstance(name := schema.get("$ref"), str):
        return _inlined(definitions[name], definitions | {name: {"type": "object", "title": name}})
    return {key: _inlined(value, definitions) for key, value in schema.items()}
