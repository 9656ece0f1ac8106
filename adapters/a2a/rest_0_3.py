"""A2A 0.3 over HTTP+JSON. The SDK's transport puts a file's base64 in a field that protobuf encodes again."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any

from a2a.compat.v0_3.rest_transport import CompatRestTransport


class RestTransport(CompatRestTransport):
    async def _execute_request(self, *arguments: Any, json: Any = None, **options: Any) -> Any:
        request = _with_files(json, lambda twice: b64decode(twice).decode())
        answer = await super()._execute_request(*arguments, json=request, **options)
        return _with_files(answer, lambda once: b64encode(once.encode()).decode())


def _with_files(value: Any, recode: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_with_files(item, recode) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(content := value.get("fileWithBytes"), str):
        return value | {"fileWithBytes": recode(content)}
    return {key: item if key in ("data", "metadata") else _with_files(item, recode) for key, item in value.items()}
