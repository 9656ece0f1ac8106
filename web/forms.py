"""Forms, drawn from the actions that the terminal view has too, and what happens when one is sent."""

import msgspec

from squadbus.base.errors import Refused
from squadbus.bus.wire.frames import Label
from squadbus.bus.wire.history import Record
from squadbus.control.rows import Approval, Handoff
from squadbus.views import actions, details
from squadbus.views.forms import Field, Form, Submission
from squadbus.views.items import Item
from squadbus.views.live import Live
from squadbus.views.state import ViewState
from squadbus.web import parts
from squadbus.web.html import Child, Html, h

_ON_THIS_MACHINE = "batch file"  # it names a file of the server's, which a browser has no business reading
_GRAVE = frozenset({"deny", "reject", "cancel", "pause all"})
_SUGGESTED = 200


class Sent(msgspec.Struct, frozen=True):
    path: str
    action: str
    request_id: Label
    basis: str = ""
    values: list[str] = []


async def dialog(live: Live, item: Item | None, path: str, action: str) -> Html:
    form, state = _form(item, action, live.state), live.state
    subject: Child = None
    if form.subject is not None:
        lookup = await live.look_up(form.subject, 1)
        if form.is_verdict and not lookup.is_whole:
            raise Refused("not_shown", "The whole of it has not come from the hub, so it cannot be decided. Try again.")
        item, described = lookup.item, details.describe(lookup, state)
        title = h("p.subject", parts.drawn(described.heading, links=False))
        subject = h("div.about", title, parts.facts(described.facts, links=False))
        live.mark_shown_soon([item])
    fields = h("div.fields", map(_field, form.fields), data_keep=True)
    body = h("div.body", subject, fields, tabindex=0, role="group", aria_labelledby="form-title")
    send = h("button.danger" if action in _GRAVE else "button.primary", form.button)
    foot = h("div.foot", _problem(), h("div.buttons", h("button", "Back", type="button", data_close=True), send))
    title = h("h2", form.title, id="form-title", tabindex=-1)
    return h("form", title, body, foot, data_action=action, data_path=path, data_basis=_basis(item))


def reply_form(mail: Record, path: str, state: ViewState) -> Child:
    to, text = _form(mail, "message", state).fields
    hidden = h("input", type="hidden", name="value", value=to.value)
    field = _field(text._replace(label=f"Reply to {to.value}"))
    foot = _problem(), h("div.buttons", h("button.primary", "Send"))
    return to.value and h(
        "form.card.padded", hidden, field, foot, data_action="message", data_path=path, data_keep=path
    )


async def submit(live: Live, item: Item | None, sent: Sent) -> str:
    form = _form(item, sent.action, live.state)
    if form.subject is not None and sent.action != "dismiss" and sent.basis != _basis(item):
        raise Refused("changed", "It has changed since you opened this form. Close the form, and look again.")
    if len(sent.values) != len(form.fields):
        raise Refused("invalid", "That is not what the form asks for. Load the page again.")
    return await Submission(sent.request_id).send(form, live, sent.values)


def _form(item: Item | None, action: str, state: ViewState) -> Form:
    for _, form in actions.possible(item, state, [action] if action != _ON_THIS_MACHINE else []):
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
