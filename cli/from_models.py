"""Commands made from action models, so that an action's fields and their help are written once."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

import click
import msgspec
from msgspec import inspect

from squadbus.bus.rpc.calls import Action
from squadbus.cli.common import JSON, NUMBER, TEXT, connected, request_id_option
from squadbus.cli.output import Output
from squadbus.sdk.agent import Agent

Perform = Callable[..., Awaitable[None]]  # (agent, out, action, request_id=..., and the command's extra options)


def action_command(
    model: type[Action[Any]], *arguments: str, leave_out: Sequence[str] = (), name: str | None = None
) -> Callable[[Perform], click.Command]:
    """The fields named in `arguments` are positional, and the others are options."""

    def decorate(perform: Perform) -> click.Command:
        fields = [field for field in model.__struct_fields__ if field not in leave_out]

        async def run(agent: Agent, out: Output, **given: Any) -> None:
            values = {field: value for field in fields if (value := given.pop(field)) not in (None, ())}
            await perform(agent, out, model(**values), **given)

        run.__dict__.update(perform.__dict__)  # the extra options that `perform` declares
        command = click.command(name or str(model.__struct_config__.tag), help=model.__doc__)(
            connected(request_id_option(run))
        )
        command.params[:0] = _parameters(model, arguments, fields)
        return command

    return decorate


def simple_command(
    model: type[Action[Any]],
    *arguments: str,
    say: Callable[[Any], str],
    leave_out: Sequence[str] = (),
    name: str | None = None,
) -> click.Command:
    """Sends the action and prints its result."""

    async def perform(agent: Agent, out: Output, action: Action[Any], **options: Any) -> None:
        result = await agent.do(action, **options)
        out.result({} if result is None else result, say(result))

    return action_command(model, *arguments, leave_out=leave_out, name=name)(perform)


def _parameters(model: type[Action[Any]], arguments: Sequence[str], fields: list[str]) -> Iterator[click.Parameter]:
    info = inspect.type_info(model)
    assert isinstance(info, inspect.StructType)
    for field in (field for field in info.fields if field.name in fields):
        kind, description = _unwrap(field.type)
        many = isinstance(kind, inspect.VarTupleType)
        if isinstance(kind, inspect.VarTupleType):
            kind, _ = _unwrap(kind.item_type)
        if field.name in arguments:
            yield click.Argument([field.name], type=_click_type(kind), required=field.required, nargs=-1 if many else 1)
            continue
        if field.default not in (msgspec.NODEFAULT, None, "", (), False):
            description += f" (default: {field.default})"
        yield click.Option(
            [f"--{field.name.replace('_', '-')}"],
            type=_click_type(kind),
            is_flag=isinstance(kind, inspect.BoolType),
            required=field.required,
            multiple=many,
            help=f"{description}.",
        )


def _unwrap(kind: inspect.Type, description: str = "") -> tuple[inspect.Type, str]:
    if isinstance(kind, inspect.UnionType):
        return _unwrap(next(one for one in kind.types if not isinstance(one, inspect.NoneType)), description)
    if isinstance(kind, inspect.Metadata):
        return _unwrap(kind.type, description or (kind.extra_json_schema or {}).get("description", ""))
    return kind, description


def _click_type(kind: inspect.Type) -> Any:
    match kind:
        case inspect.BoolType():
            return click.BOOL
        case inspect.IntType():
            return click.INT
        case inspect.FloatType():
            return NUMBER
        case inspect.StrType(max_length=None):
            return TEXT
        case inspect.StrType():
            return click.STRING
        case inspect.LiteralType(values):
            return click.Choice(values, case_sensitive=False)
    return JSON
