"""A form as plain data: what it asks, and what it does with the answers."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from squadbus.base.errors import Refused, Unreachable
from squadbus.identity.keys import random_token
from squadbus.views.items import Group, Item
from squadbus.views.live import Live
from squadbus.views.state import ViewState


class Field(NamedTuple):
    label: str
    value: str = ""
    hint: str = ""
    required: bool = False
    suggestions: tuple[str, ...] = ()
    is_prose: bool = False  # it takes many lines; the others hold a name, a number or a path


class Form(NamedTuple):
    title: str
    fields: list[Field]
    submit: Callable[..., Awaitable[str]]  # given the view, a request id and each value, it says what came of it
    subject: Item | None = None  # shown above the fields
    is_verdict: bool = False  # on its subject, which must therefore be on show in full

    @property
    def button(self) -> str:
        verb = self.title.split()[0]
        return {"Message": "Send", "Cancel": "Cancel it", "Request": "Send back"}.get(verb, verb)


class ViewAction(NamedTuple):
    key: str
    word: str
    summary: str
    form: Callable[[Item | None, ViewState], Form | None]  # None where it makes no sense


class Submission:
    """The tries at sending one open form. However many there are, it takes effect once."""

    def __init__(self, request_id: str | None = None) -> None:
        self._request_id = request_id or random_token()
        self._may_have_arrived = False

    async def send(self, form: Form, live: Live, typed: Sequence[str]) -> str:
        values = [_cleaned(field, value) for field, value in zip(form.fields, typed, strict=True)]
        for field, value in zip(form.fields, values, strict=True):
            if field.required and not value:
                raise Refused("invalid", f"Fill in {field.label}.")
        try:
            outcome = await form.submit(live, self._request_id, *values)
        except Unreachable as error:
            self._may_have_arrived = True
            message = "The hub did not answer, so the outcome is unknown. Send it again: it cannot happen twice."
            raise Unreachable(error.code, message) from None
        except Refused as refusal:
            if refusal.code == "request_id_reused":
                message = "An earlier try did reach the hub, before you changed this. Close the form and look."
                raise Refused(refusal.code, message) from None
            if not self._may_have_arrived:  # the same id would only get the same refusal
                self._request_id = random_token()
            raise
        live.needs.recheck()
        return outcome


REASON = Field("Reason", hint="optional", is_prose=True)


def batch_of(item: Item | None) -> str:
    return item.name if isinstance(item, Group) and item.kind == "batch" else ""


def _cleaned(field: Field, value: str) -> str:
    """Prose keeps the indentation of its first line."""
    return value.replace("\r\n", "\n").rstrip().lstrip("\n") if field.is_prose else value.strip()
