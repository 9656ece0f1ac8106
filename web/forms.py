"""Forms, drawn from the moves that the terminal view has too, and what happens when one is sent."""

import msgspec

from squadbus.base.errors import Refused
from squadbus.bus.wire.frames import Label
from squadbus.bus.wire.history import Record
from squadbus.control.rows import Approval, Handoff
from squadbus.views import details, steering
from squadbus.views.forms import Field, Form, Submission
from squadbus.views.items import Item
from squadbus.views.live import Live
from squadbus.views.picture import Picture
from squadbus.web import parts
from squadbus.web.html import Child, Html, h

_ON_THIS_MACHINE = "batch file"  # it names a file of the server's, which a browser has no business reading
_GRAVE = frozenset({"deny", "reject", "cancel", "pause all"})
_SUGGESTED = 200


class Sent(msgspec.Struct, frozen=True):
    path: str
    move: str
    request_id: Label
    basis: str = ""
    values: list[str] = []


async def dialog(live: Live, item: Item | None, path: str, move: str) -> Html:
    form, picture = _form(item, move, live.picture), live.picture
    subject: Child = None
    if form.subject is not None:
        dossier = await live.look_into(form.subject, 1)
        if form.is_verdict and not dossier.is_whole:
            raise Refused("not_shown", "The whole of it has not come from the hub, so it cannot be decided. Try again.")
        item, described = dossier.item, details.describe(dossier, picture)
        title = h("p.subject", parts.drawn(described.heading, links=False))
        subject = h("div.about", title, parts.facts(described.facts, links=False))
        live.mark_shown_soon([item])
    fields = h("div.fields", map(_field, form.fields), data_keep=True)
    body = h("div.body", subject, fields, tabindex=0, role="group", aria_labelledby="form-title")
    send = h("button.danger" if move in _GRAVE else "button.primary", form.button)
    foot = h("div.foot", _problem(), h("div.buttons", h("button", "Back", type="button", data_close=True), send))
    title = h("h2", form.title, id="form-title", tabindex=-1)
    return h("form", title, body, foot, data_move=move, data_path=path, data_basis=_basis(item))


def reply_form(mail: Record, path: str, picture: Picture) -> Child:
    to, text = _form(mail, "message", picture).fields
    hidden = h("input", type="hidden", name="value", value=to.value)
    field = _field(text._replace(label=f"Reply to {to.value}"))
    foot = _problem(), h("div.buttons", h("button.primary", "Send"))
    return to.value and h("form.card.padded", hidden, field, foot, data_move="message", data_path=path, data_keep=path)


async def submit(live: Live, item: Item | None, sent: Sent) -> str:
    form = _form(item, sent.move, live.picture)
    if form.subject is not None and sent.move != "dismiss" and sent.basis != _basis(item):
        raise Refused("changed", "It has changed since you opened this form. Close the form, and look again.")
    if len(sent.values) != len(form.fields):
        raise Refused("invalid", "That is not what the form asks for. Load the page again.")
    return await Submission(sent.request_id).send(form, live, sent.values)


def _form(item: Item | None, move: str, picture: Picture) -> Form:
    for _, form in steering.possible(item, picture, [move] if move != _ON_THIS_MACHINE else []):
        return form
    now = f": {item.id} is {item.state}" if isinstance(item, Approval | Handoff) else ""
    raise Refused("not_possible", f"That cannot be done now{now}.")


def _basis(item: Item | None) -> str:
    """What the person was shown. An answer to anything else is refused."""
    match item:
        case Approval():
            return item.digest
        case Handoff():
            return str(item.changed_at)
    return ""


def _field(field: Field) -> Html:
    if field.is_prose:
        box = h("textarea", field.value, name="value", rows=2, placeholder=field.hint, required=field.required)
        return h("label.field", h("span", field.label), box)
    choices = f"choices-{field.label}" if field.suggestions else None
    box = h(
        "input",
        name="value",
        value=field.value,
        placeholder=field.hint,
        required=field.required,
        list=choices,
        autocapitalize="none",
        autocomplete="off",
        spellcheck="false",
    )
    options = choices and h("datalist", (h("option", value=one) for one in field.suggestions[:_SUGGESTED]), id=choices)
    return h("label.field", h("span", field.label), box, options)


def _problem() -> Html:
    return h("p.problem", role="alert", data_keep=True)
