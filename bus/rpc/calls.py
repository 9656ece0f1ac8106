"""Calls to the hub's services, as they travel. Each action is one typed model, and names its service and result."""

from functools import cache
from typing import Any, ClassVar, Generic, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec import Raw

from squadbus.bus.wire.frames import Count, Frame, Item, Label, Model
from squadbus.bus.wire.versions import PROTOCOL

Result = TypeVar("Result")
Mode = Literal["now", "wait", "withdraw"]

SCHEMA = PROTOCOL  # a caller's. The ledger also holds calls of earlier ones
LIFETIME_MS = 60_000
MAX_LIFETIME_MS = 600_000


class Action(Model, Generic[Result], frozen=True, tag_field="action"):
    service: ClassVar[str] = "control"


@cache
def result_type(action: type[Action[Any]]) -> Any:
    return next(
        get_args(base)[0]
        for ancestor in action.__mro__
        for base in vars(ancestor).get("__orig_bases__", ())
        if issubclass(get_origin(base) or base, Action)
    )


class Call(Model, frozen=True):
    schema: int
    request: Label  # with the sender and the action, this is what makes a repeat safe
    expires: Count  # by the hub's clock
    action: Raw  # left as bytes, so that an unknown action gets a refusal and spoils no other call
    mode: Mode = "now"  # "wait" until it can succeed; "withdraw" a call that is waiting


class Reply(Model, frozen=True):
    n: Count  # the number of the call's item
    result: Raw = Raw(b"null")
    code: str | None = None  # set if it was refused
    message: str = ""
    record: Count = 0  # the ledger record that holds this answer, if it is a receipt
    replayed: bool = False  # this receipt was first given earlier
    later: bool = False  # a second answer to the same call: how an offer ended


CALL_FRAME = msgspec.json.Decoder(Frame[Call])
CALL_ITEM = msgspec.json.Decoder(Item[Call])
REPLY_FRAME = msgspec.json.Decoder(Frame[Reply])
