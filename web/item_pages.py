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
from squadbus.views.picture import Picture
from squadbus.views.source import RELATED, Dossier
from squadbus.web import forms, parts
from squadbus.web.html import Child, Html, h, icon
from squadbus.web.parts import Page, Visit, buttons, heading, more, section

_MOVES = "approve", "approve for run", "deny", "accept", "request changes", "reject", "retry", "message", "cancel"
_AGENT_MOVES = "resume", "message", "offer", "pause", "dismiss"
_IMAGES = {"png": "image/png", "jpg": "image/jpeg", "jpeg": "image/jpeg", "gif": "image/gif", "webp": "image/webp"}
_SHOWN_BY_LINE = 20_000  # a longer diff is shown without colours, since each line is an element
_LINE_KINDS = {"+": "added", "-": "removed", "@": "hunk"}


async def item_page(visit: Visit, item: Item) -> Page:
    related = visit.number("records") or RELATED
    dossier = await visit.live.look_into(item, related)
    earlier = dossier.has_earlier and more("Show earlier", visit.with_query(records=related * 4))
    found = documents.documents_of(dossier)
    opened = next((one for one in found if one.key == visit.query.get("open")), None)
    if isinstance(dossier.item, Record) and is_mail(dossier.item) and opened is None:
        return await _thread(visit, dossier.item, dossier, earlier)
    title, tab, top = _top(visit, dossier)
    trouble = dossier.trouble and h("p.banner.warn", dossier.trouble)
    choices = _choices(visit, found, opened)
    if opened is not None:
        return Page(title, [top, trouble, choices, await _document(visit, opened)], tab, rest=3)
    picture = visit.picture
    described = details.describe(dossier, picture)
    steps = [
        h("li", h("div", parts.drawn(details.step(one, item, picture))), h("span.dim", parts.moment(one.time)))
        for one in described.records
    ]
    main = h("div", h("div.card.padded", parts.facts(described.facts)), _files(visit.path, found))
    # A task's story is read from its beginning, and what an agent did from the latest.
    listed = (
        (earlier, h("ol.timeline", steps)) if isinstance(item, Handoff) else (h("ol.timeline", steps[::-1]), earlier)
    )
    side = h("div", steps and section(described.records_title, listed))
    return Page(title, [top, trouble, choices, h("div.columns", main, side)], tab)


def _top(visit: Visit, dossier: Dossier) -> tuple[str, str, Html]:
    picture, item, path = visit.picture, dossier.item, visit.path
    words = parts.drawn(details.describe(dossier, picture).heading, links=False)
    match item:
        case Handoff():
            moves = buttons(item, path, picture, (*_MOVES, "dismiss"))
            return item.id, "board", heading(item.title, moves, above=parts.back("Board", "/board"), below=item.id)
        case Presence():
            moves = buttons(item, path, picture, _AGENT_MOVES)
            if "/" not in item.name:
                moves += buttons(Group("member", item.name, {}), addresses.member(item.name), picture, ["limits"])
            return item.name, "agents", heading(words, moves, above=parts.back("Agents", "/agents"))
        case Group():
            moves = buttons(item, path, picture, ("limits", "dismiss"))
            return item.name, "agents", heading(item.name, moves, above=parts.back("Agents", "/agents"))
        case Approval():
            moves = buttons(item, path, picture, _MOVES)
            return item.id, "needs", heading(words, moves, above=parts.back("Needs you", "/"), below=item.id)
        case Record(kind="mail"):
            return "Mail", "mail", heading(words, above=parts.back("Mail", "/mail"))
    return "Record", "search", heading(words, above=parts.back("Search", "/search"))


async def _thread(visit: Visit, opened: Record, dossier: Dossier, earlier: Child) -> Page:
    live, picture = visit.live, visit.picture
    messages = [one for one in dossier.records if is_mail(one)]
    if all(one.id != opened.id for one in messages):
        messages.insert(0, opened)
    live.on_screen = list(messages)
    with best_effort():
        await live.track([one.id for one in messages])
    live.mark_shown_soon(messages)
    moves = buttons(opened, visit.path, picture, ["dismiss"])
    title = parts.drawn(details.describe(dossier, picture).heading, links=False)
    body = [
        heading(title, moves, above=parts.back("Mail", "/mail")),
        dossier.trouble and h("p.banner.warn", dossier.trouble),
        earlier,
        h("ol.thread", (_message(one, picture, one.id == opened.id and len(messages) > 1) for one in messages)),
        forms.reply_form(opened, visit.path, picture),
    ]
    return Page("Mail", h("div.narrow", body), "mail")


def _message(mail: Record, picture: Picture, is_opened: bool) -> Html:
    dossier, address = Dossier(mail), parts.address_of(mail)
    extra = [fact for fact in details.describe(dossier, picture).facts if fact.label in ("for", "data", "about")]
    state = wording.delivery_state(mail, picture)
    when = h("a.dim", parts.moment(mail.time), state and f" · {state}", href=address)
    return h(
        "li.card.padded" + ".mine" * (mail.sender == picture.me) + ".opened" * is_opened,
        h("div.top", h("span.who", parts.avatar(mail.sender, picture), parts.drawn([wording.Name(mail.sender)])), when),
        h("div.prose", mail.text),
        bool(extra) and parts.facts(extra),
        [_file_link(address, one) for one in documents.documents_of(dossier)],
        data_key=mail.id,
        data_opened=is_opened,
    )


def _choices(visit: Visit, found: list[Document], opened: Document | None) -> Child:
    tabs = [one for one in found if not isinstance(one.source, Attachment) or one is opened]
    links = (
        h(
            "a",
            one.name if isinstance(one.source, Attachment) else one.kind.capitalize(),
            href=f"{visit.path}?open={one.key}",
            aria_current=one is opened and "page",
            data_stay=True,
        )
        for one in tabs
    )
    overview = h("a", "Overview", href=visit.path, aria_current=opened is None and "page", data_stay=True)
    return bool(tabs) and h("div.choices", overview, links)


def _files(path: str, found: list[Document]) -> Child:
    listed = [h("li", _file_link(path, one)) for one in found if isinstance(one.source, Attachment)]
    return listed and section("Evidence and files", parts.rows(listed))


def _file_link(path: str, document: Document) -> Html:
    assert isinstance(document.source, Attachment)
    about = " · ".join(filter(None, (document.role, f"{document.source.size:,} bytes")))
    words = h("span.words", h("span.line", document.name), h("span.line.dim", about))
    return h("a.row.file", icon("file"), words, href=f"{path}?open={document.key}")


async def _document(visit: Visit, document: Document) -> Child:
    source = f"{visit.path}?open={document.key}"
    download = h("p.more", h("button", "Download", type="button", data_download=document.name, data_source=source))
    # A peer chose the name and the bytes, so only formats that cannot hold a script are drawn.
    if kind := _IMAGES.get(document.name.rpartition(".")[2].lower()):
        image = h("img", alt=document.name, data_source=source, data_type=kind)
        return h("div.card.padded.image", image, data_keep=document.key), download
    try:
        text = await documents.read_text(visit.live.agent, document)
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
