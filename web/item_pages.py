"""The page of one item, and of each document that it has."""

import re
from collections.abc import Iterator

from squadbus.base.errors import Refused, best_effort
from squadbus.bus.wire.frames import Attachment
from squadbus.bus.wire.history import Record
from squadbus.control.rows import Approval, Handoff
from squadbus.presence.model import Presence
from squadbus.views import addresses, details, documents, wording
from squadbus.views.documents import Document
from squadbus.views.items import Group, Item, is_mail
from squadbus.views.source import RELATED, Lookup
from squadbus.views.state import ViewState
from squadbus.web import forms, parts
from squadbus.web.html import Child, Html, h, icon
from squadbus.web.parts import Page, PageRequest, buttons, heading, more, section

_ACTIONS = "approve", "approve for run", "deny", "accept", "request changes", "reject", "retry", "message", "cancel"
_AGENT_ACTIONS = "resume", "message", "offer", "pause", "dismiss"
_IMAGES = {"png": "image/png", "jpg": "image/jpeg", "jpeg": "image/jpeg", "gif": "image/gif", "webp": "image/webp"}
_SHOWN_BY_LINE = 20_000  # a longer diff is shown without colours, since each line is an element
_LINE_KINDS = {"+": "added", "-": "removed", "@": "hunk"}


async def item_page(request: PageRequest, item: Item) -> Page:
    related = request.number("records") or RELATED
    lookup = await request.live.look_up(item, related)
    earlier = lookup.has_earlier and more("Show earlier", request.with_query(records=related * 4))
    found = documents.documents_of(lookup)
    opened = next((one for one in found if one.key == request.query.get("open")), None)
    if isinstance(lookup.item, Record) and is_mail(lookup.item) and opened is None:
        return await _thread(request, lookup.item, lookup, earlier)
    title, tab, top = _top(request, lookup)
    trouble = lookup.trouble and h("p.banner.warn", lookup.trouble)
    choices = _choices(request, found, opened)
    if opened is not None:
        return Page(title, [top, trouble, choices, await _document(request, opened)], tab, rest=3)
    state = request.state
    described = details.describe(lookup, state)
    steps = [
        h("li", h("div", parts.drawn(details.step(one, item, state))), h("span.dim", parts.moment(one.time)))
        for one in described.records
    ]
    main = h("div", h("div.card.padded", parts.facts(described.facts)), _files(request.path, found))
    # A task's story is read from its beginning, and what an agent did from the latest.
    listed = (
        (earlier, h("ol.timeline", steps)) if isinstance(item, Handoff) else (h("ol.timeline", steps[::-1]), earlier)
    )
    side = h("div", steps and section(described.records_title, listed))
    return Page(title, [top, trouble, choices, h("div.columns", main, side)], tab)


def _top(request: PageRequest, lookup: Lookup) -> tuple[str, str, Html]:
    state, item, path = request.state, lookup.item, request.path
    words = parts.drawn(details.describe(lookup, state).heading, links=False)
    match item:
        case Handoff():
            offered = buttons(item, path, state, (*_ACTIONS, "dismiss"))
            return item.id, "board", heading(item.title, offered, above=parts.back("Board", "/board"), below=item.id)
        case Presence():
            offered = buttons(item, path, state, _AGENT_ACTIONS)
            if "/" not in item.name:
                offered += buttons(Group("member", item.name, {}), addresses.member(item.name), state, ["limits"])
            return item.name, "agents", heading(words, offered, above=parts.back("Agents", "/agents"))
        case Group():
            offered = buttons(item, path, state, ("limits", "dismiss"))
            return item.name, "agents", heading(item.name, offered, above=parts.back("Agents", "/agents"))
        case Approval():
            offered = buttons(item, path, state, _ACTIONS)
            return item.id, "needs", heading(words, offered, above=parts.back("Needs you", "/"), below=item.id)
        case Record(kind="mail"):
            return "Mail", "mail", heading(words, above=parts.back("Mail", "/mail"))
    return "Record", "search", heading(words, above=parts.back("Search", "/search"))


async def _thread(request: PageRequest, opened: Record, lookup: Lookup, earlier: Child) -> Page:
    live, state = request.live, request.state
    messages = [one for one in lookup.records if is_mail(one)]
    if all(one.id != opened.id for one in messages):
        messages.insert(0, opened)
    live.on_screen = list(messages)
    with best_effort():
        await live.track([one.id for one in messages])
    live.mark_shown_soon(messages)
    offered = buttons(opened, request.path, state, ["dismiss"])
    title = parts.drawn(details.describe(lookup, state).heading, links=False)
    body = [
        heading(title, offered, above=parts.back("Mail", "/mail")),
        lookup.trouble and h("p.banner.warn", lookup.trouble),
        earlier,
        h("ol.thread", (_message(one, state, one.id == opened.id and len(messages) > 1) for one in messages)),
        forms.reply_form(opened, request.path, state),
    ]
    return Page("Mail", h("div.narrow", body), "mail")


def _message(mail: Record, state: ViewState, is_opened: bool) -> Html:
    lookup, address = Lookup(mail), parts.address_of(mail)
    extra = [fact for fact in details.describe(lookup, state).facts if fact.label in ("for", "data", "about")]
    delivery = wording.delivery_state(mail, state)
    when = h("a.dim", parts.moment(mail.time), delivery and f" · {delivery}", href=address)
    return h(
        "li.card.padded" + ".mine" * (mail.sender == state.me) + ".opened" * is_opened,
        h("div.top", h("span.who", parts.avatar(mail.sender, state), parts.drawn([wording.Name(mail.sender)])), when),
        h("div.prose", mail.text),
        bool(extra) and parts.facts(extra),
        [_file_link(address, one) for one in documents.documents_of(lookup)],
        data_key=mail.id,
        data_opened=is_opened,
    )


def _choices(request: PageRequest, found: list[Document], opened: Document | None) -> Child:
    tabs = [one for one in found if not isinstance(one.source, Attachment) or one is opened]
    links = (
        h(
            "a",
            one.name if isinstance(one.source, Attachment) else one.kind.capitalize(),
            href=f"{request.path}?open={one.key}",
            aria_current=one is opened and "page",
            data_stay=True,
        )
        for one in tabs
    )
    overview = h("a", "Overview", href=request.path, aria_current=opened is None and "page", data_stay=True)
    return bool(tabs) and h("div.choices", overview, links)


def _files(path: str, found: list[Document]) -> Child:
    listed = [h("li", _file_link(path, one)) for one in found if isinstance(one.source, Attachment)]
    return listed and section("Evidence and files", parts.rows(listed))


def _file_link(path: str, document: Document) -> Html:
    assert isinstance(document.source, Attachment)
    about = " · ".join(filter(None, (document.role, f"{document.source.size:,} bytes")))
    words = h("span.words", h("span.line", document.name), h("span.line.dim", about))
    return h("a.row.file", icon("file"), words, href=f"{path}?open={document.key}")


async def _document(request: PageRequest, document: Document) -> Child:
    source = f"{request.path}?open={document.key}"
    download = h("p.more", h("button", "Download", type="button", data_download=document.name, data_source=source))
    # A peer chose the name and the bytes, so only formats that cannot hold a script are drawn.
    if kind := _IMAGES.get(document.name.rpartition(".")[2].lower()):
        image = h("img", alt=document.name, data_source=source, data_type=kind)
        return h("div.card.padded.image", image, data_keep=document.key), download
    try:
        text = await documents.read_text(request.live.agent, document)
    except Refused as refusal:
        return h("p.card.empty", refusal.message)
    if text is None:
        return h("p.card.empty", "This is not text, or is too large to show here."), download
    if not text:
        return h("p.card.empty", "It is empty.")
    if document.kind == "diff" and text.count("\n") < _SHOWN_BY_LINE:
        return list(_diff(text)), download
    return h("div.card.code", text), download


def _diff(text: str) -> Iterator[Html]:
    preamble, *files = re.split(r"^(?=diff --git )", text, flags=re.MULTILINE)
    if preamble.strip():
        yield h("div.card.code", preamble.strip())
    for file in files:
        header, hunk, rest = file.rstrip("\n").partition("\n@@")
        first, *notes = header.split("\n")
        notes = [note for note in notes if not note.startswith(("index ", "--- ", "+++ "))]
        lines = (hunk + rest).split("\n")[1:]
        added, removed = (sum(line.startswith(sign) for line in lines) for sign in "+-")
        counts = h("span.good", f"+{added:,}"), h("span.bad", f"\N{MINUS SIGN}{removed:,}")
        summary = h("summary", h("span.words", first.rpartition(" b/")[2]), counts)
        drawn = (h(f"div.{_LINE_KINDS.get(line[:1], 'same')}", line) for line in lines)
        yield h("details.card.diff", summary, h("div.code", (h("div.dim", note) for note in notes), drawn), open=True)
