"""A form as plain data: what it asks, and what it does with the answers."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from squadbus.tui.picture import Picture
from squadbus.tui.row_models import Group, Thing


class Field(NamedTuple):
    label: str
    value: str = ""
    hint: str = ""
    required: bool = False
    suggestions: tuple[str, ...] = ()


class Form(NamedTuple):
    title: str
    fields: list[Field]
    submit: Callable[..., Awaitable[str]]  # given the agent and each field's value, it says what came of it
    subject: Thing | None = None  # shown above the fields


class Move(NamedTuple):
    key: str
    word: str
    summary: str
    form: Callable[[Thing | None, Picture], Form | None]  # None where it makes no sense


REASON = Field("Reason", hint="optional")


def batch_of(thing: Thing | None) -> str:
    return thing.name if isinstance(thing, Group) and thing.kind == "batch" else ""
