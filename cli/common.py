"""What commands share: `--json`, `--as`, and a connection."""

import asyncio
import inspect
import math
import sys
from collections.abc import Awaitable, Callable
from functools import wraps
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click
import msgspec

from squadbus.base.errors import Refused
from squadbus.cli.output import Output

if TYPE_CHECKING:
    from squadbus.sdk.agent import Agent

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON: one object, or one per line.")
_as_option = click.option("--as", "as_agent", metavar="AGENT", help="Act as this agent, creating it on first use.")
request_id_option = click.option(
    "--request-id", help="Repeating a command with the same id gives the first answer again."
)


class _Json(click.ParamType):  # type: ignore[type-arg]
    name = "json"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return msgspec.json.decode(value)
        except (ValueError, RecursionError) as error:
            self.fail(str(error), param, ctx)


class _Text(click.ParamType):  # type: ignore[type-arg]
    """`-` reads standard input."""

    name = "text"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return sys.stdin.buffer.read().decode("utf-8-sig") if value == "-" else value
        except UnicodeError as error:
            self.fail(f"standard input is not UTF-8: {error}", param, ctx)


class _Number(click.ParamType):  # type: ignore[type-arg]
    """JSON would carry `nan` and `inf` as null, which means that no value was given."""

    name = "float"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := click.FLOAT.convert(value, param, ctx)):
            self.fail(f"{value!r} is not a finite number.", param, ctx)
        return number


JSON, NUMBER, TEXT = _Json(), _Number(), _Text()


def local(function: Callable[..., Any]) -> Callable[..., None]:
    """For a command that makes no connection of its own: it is called with `(out, ...)`, and may be async."""

    @_json_option
    @_as_option
    @wraps(function)
    def run(as_json: bool, as_agent: str | None, **arguments: Any) -> None:
        if "as_agent" in inspect.signature(function, follow_wrapped=False).parameters:
            arguments["as_agent"] = as_agent
        result = function(Output(as_json), **arguments)
        if inspect.iscoroutine(result):
            asyncio.run(result)

    return run


def require_extra(extra: str, module: str) -> None:
    if find_spec(module) is None:
        advice = f"Install squadbus again with it, as in `pip install '.[{extra}]'` in a clone."
        raise Refused("missing_extra", f"This needs the {extra} extra. {advice}")


def connect(as_agent: str | None, **options: Any) -> "Agent":
    """A command comes and goes, so by default it leaves the agent's presence alone."""
    from squadbus.cli.acting import acting_as
    from squadbus.sdk import agent

    options.setdefault("presence", False)
    return agent.connect(acting_as(as_agent), **options)


def connected(function: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """For an async command that is called with `(agent, out, ...)`."""

    @wraps(function)
    async def run(out: Output, as_agent: str | None, **arguments: Any) -> None:
        async with connect(as_agent) as agent:
            await function(agent, out, **arguments)

    return local(run)
