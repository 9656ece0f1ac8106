"""The pages that list: what needs the person, the board, the agents, mail, search and the hub."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from squadbus.base.errors import best_effort
from squadbus.base.text import shorten
from squadbus.bus.wire.history import Record, Search
from squadbus.control.handoff_actions import ListHandoffs
from squadbus.control.rows import Approval, Handoff, Reservation
from squadbus.presence.model import Presence
from squadbus.views import addresses, listings, lookups, wording
from squadbus.views.items import Gauge, Group, Item
from squadbus.views.needs import Need
from squadbus.views.query import Query
from squadbus.views.state import ViewState
from squadbus.web import parts
from squadbus.web.frame import pause_banner
from squadbus.web.html import Child, Html, h, icon
from squadbus.web.parts import Page, PageRequest, buttons, empty, heading, more, rows, section

_ROWS = 50
_ROWS_OF_A_BATCH = 12
_AT_A_GLANCE = 8
_NEED_CHARACTERS = 600
_NEED_ACTIONS = {
    "check": ("accept", "request changes", "reject"),
    "blocked": ("retry", "cancel", "dismiss"),
    "orphaned": ("retry", "cancel", "dismiss"),
    "untaken": ("dispatch", "cancel", "dismiss"),
    "question": ("message", "dismiss"),
    "mail": ("message", "dismiss"),
    "budget": ("limits", "dismiss"),
    "alert": ("dismiss",),
    "waiting": ("pause", "dismiss"),
    "stalled": ("pause", "dismiss"),
}
_DECISIONS = "approve", "approve for run", "deny"


async def needs(request: PageRequest) -> Page:
    state, most = request.state, request.number("rows") or _ROWS
    listed: Child
    if state.needs:
        rest = len(state.needs) > most and more("Show more", request.with_query(rows=most * 2))
        listed = h("ul.needs", (_need(need, state) for need in state.needs[:most])), rest
    elif not state.needs_are_known:
        listed = h("p.card.empty", "Not known.")
    elif listings.has_no_work(state):
        listed = _first_steps()
    else:
        words = h("h2", "Nothing needs you"), h("p.dim", "Approvals, questions and stuck work will appear here.")
        listed = h("div.card.empty.calm", icon("done"), words)
    return Page("Needs you", [heading("Needs you"), h("div.columns", h("div", listed), _glance(state))], "needs")


def _need(need: Need, state: ViewState) -> Html:
    text, said = shorten(need.text, _NEED_CHARACTERS), list[Html]()
    if isinstance(need.subject, Handoff):
        said, text = [h("p.subject", need.subject.title)], need.subject.result
    if text:
        said.append(h("div.code" if need.kind == "permission" else "div.prose", text))
    return h(
        "li.card.need",
        h("div.top", parts.badge(need.kind), h("span.dim", parts.ago(need.since))),
        h("h2", h("a", need.headline, href=need.path)),
        h("div.said", said),
        h("div.buttons", buttons(need.subject, need.path, state, _NEED_ACTIONS.get(need.kind, _DECISIONS))),
        data_key=need.id,
    )


def _first_steps() -> Html:
    steps = (h("li", h("code", command), h("span.dim", does)) for command, does in wording.FIRST_STEPS)
    words = h("h2", "This squad has no agents or work yet"), h("p.dim", "Start with one of these, in a terminal.")
    return h("div.card.first-steps", words, h("ul", steps))


def _glance(state: ViewState) -> Html:
    batches = [group for group, _ in _groups(listings.handoffs(state))][:_AT_A_GLANCE]
    active = [one for one in state.agents if one.state != "offline"]
    active.sort(key=lambda one: (one.state == "idle", one.name))

    def batch(group: Group) -> Html:
        top = h("span.top", h("span.name", group.name or "No batch"), h("span.dim", parts.done_of(group.counts)))
        link = h("a.row", h("span.words", top, parts.progress(group.counts)), href=addresses.batch(group.name))
        return h("li", link, data_key=group.scope)

    agents = (parts.agent_row(one, state) for one in active[:_AT_A_GLANCE])
    everyone = h("a", f"All {len(active):,}", href="/agents") if len(active) > _AT_A_GLANCE else None
    return h(
        "div",
        bool(batches) and section("Work", rows(map(batch, batches)), key="work"),
        bool(active) and section("Agents", rows(agents), aside=everyone, key="agents"),
    )


async def board(request: PageRequest) -> Page:
    state, most = request.state, request.number("rows") or _ROWS

    def batch(group: Group, listed: list[Handoff]) -> Html:
        title = h("a", group.name or "No batch", href=addresses.batch(group.name))
        paused = state.pause_of(group.scope) is not None and parts.badge("paused")
        total, shown = sum(group.counts.values()), listed[:_ROWS_OF_A_BATCH]
        rest = total > len(shown) and h("li", h("a.row.rest", "See all", href=addresses.batch(group.name)))
        body = parts.progress(group.counts), rows([*map(parts.handoff_row, shown), rest])
        return section([title, paused], body, aside=h("span.dim", parts.done_of(group.counts)), key=group.scope)

    groups = list(_groups(listings.handoffs(state)))
    body = [
        heading("Board", buttons(None, "/", state, ["offer"])),
        h("div.grid", (batch(*one) for one in groups[:most])) if groups else _nothing_yet(state, "No work yet."),
        len(groups) > most and more("Show more batches", request.with_query(rows=most * 2)),
    ]
    return Page("Board", body, "board")


async def batch(request: PageRequest, group: Group) -> Page:
    """Every handoff of a batch, however old; or with no batch, every handoff."""
    name, state = group.name, request.state
    asked = ListHandoffs(name or None, after=request.query.get("after") or None, limit=_ROWS * 2, newest_first=not name)
    listed = await request.live.agent.do(asked)
    offered = buttons(group, request.path, state, ["offer", "dispatch", "pause", "resume", "dismiss"])
    if name:
        offered.append(h("a.button", "Report", href=f"/report?batch={name}"))
    body = [
        heading(
            name or "All work", offered, above=parts.back("Board", "/board"), below=name and wording.tally(group.counts)
        ),
        name and parts.progress(group.counts),
        rows(map(parts.handoff_row, listed)) if listed else empty(state, "There is no more."),
        len(listed) == asked.limit and h("p.more", h("a.button", "Next", href=request.with_query(after=listed[-1].id))),
    ]
    return Page(name or "All work", body, "board")


async def agents(request: PageRequest) -> Page:
    state, most = request.state, request.number("rows") or _ROWS

    def member(group: Group, listed: list[Presence]) -> Html:
        labels = h("span.dim", wording.describe_member(group.name, state))
        shown = rows(parts.agent_row(one, state) for one in listed[:most]) if listed else empty(state, "No agents.")
        rest = len(listed) > most and more(f"Show more of {group.name}'s", request.with_query(rows=most * 4))
        return section(h("a", group.name, href=addresses.agent(group.name)), shown, rest, aside=labels, key=group.name)

    tally = wording.tally(Counter(one.state for one in state.agents))
    groups = sorted(_groups(listings.agents(state)), key=lambda one: (one[0].name != state.me, not one[1]))
    listed = _first_steps() if listings.has_no_work(state) else h("div.grid", (member(*one) for one in groups))
    return Page("Agents", [heading("Agents", below=tally != "none" and tally), listed], "agents")


async def mail(request: PageRequest) -> Page:
    """The latest message of each thread."""
    live, state, is_all = request.live, request.state, "all" in request.query
    before = request.number("before")
    filters: list[dict[str, Any]] = [{}] if is_all else [{"to": state.me}, {"sender": state.me}]
    searches = [Search(kind="mail", before=before, limit=_ROWS, **one) for one in filters]
    records, earlier = await lookups.latest(live.agent, searches)
    threads = {record.thread or record.id: record for record in records}
    latest = sorted(threads.values(), key=lambda record: -record.position)
    live.on_screen = list(latest)
    with best_effort():
        await live.track([record.id for record in latest])
    needed = {need.about for need in state.needs}
    waiting = {record.thread or record.id: record.id for record in records if record.id in needed}
    choices = (
        h("a", "Mine", href="/mail", aria_current=not is_all and "page"),
        h("a", "All that I may read", href="/mail?all=1", aria_current=is_all and "page"),
    )
    listed = (_thread_row(one, state, waiting.get(one.thread or one.id)) for one in latest)
    body = [
        heading("Mail", buttons(None, "/", state, ["message"])),
        h("div.choices", choices),
        rows(listed) if latest else empty(state, "No mail yet."),
        earlier is not None and h("p.more", h("a.button", "Earlier", href=request.with_query(before=earlier))),
    ]
    return Page("Mail", body, "mail")


def _thread_row(mail: Record, state: ViewState, waiting: str | None) -> Html:
    """`waiting` is the message in the thread that needs the reader."""
    who = h("span.line", h("span.name", mail.sender), h("span.dim", f" → {mail.to}"))
    mark = parts.badge("pending", "needs you") if waiting else h("span.dim", wording.delivery_state(mail, state))
    top = h("span.top", who, h("span.dim", parts.ago(mail.time)))
    words = h("span.words", top, h("span.top", h("span.lines", parts.excerpt(mail.text)), mark))
    link = h("a.row", parts.avatar(mail.sender, state), words, href=addresses.mail(waiting or mail.id))
    return h("li", link, data_key=mail.thread or mail.id)


async def search(request: PageRequest) -> Page:
    state, typed, before = request.state, request.query.get("q", ""), request.number("before")
    query = Query(typed)
    field = h(
        "input", type="search", name="q", value=typed, aria_label="Words to find", placeholder="Search everything"
    )
    form = h("form.search", field, h("button.primary", "Search"), role="search", data_keep=True)
    body: list[Child] = [
        heading("Search"),
        form,
        h("p.hint.dim", 'Words, "a phrase", -unwanted, a name or a #channel.'),
    ]
    found = await request.live.search(typed, _ROWS, before)
    if query and before is None:
        work = [one for one in listings.handoffs(state, typed, found.handoffs) if isinstance(one, Handoff)]
        named = [one for one in listings.agents(state, typed, None) if isinstance(one, Presence)]
        body.append(bool(work) and section("Work", rows(map(parts.handoff_row, work[:_ROWS])), key="work"))
        body.append(bool(named) and section("Agents", rows(parts.agent_row(one, state) for one in named[:_ROWS])))
    listed = [parts.record_row(record, state, query.wanted) for record in reversed(found.records)]
    history = rows(listed) if listed else empty(state, "Nothing matches." if query else "Nothing has happened yet.")
    body.append(section("History" if query else "Latest", history, key="history"))
    if found.earlier is not None:
        body.append(h("p.more", h("a.button", "Earlier", href=request.with_query(before=found.earlier))))
    return Page("Search", body, "search", rest=2)


async def hub(request: PageRequest) -> Page:
    state, listed = request.state, listings.hub(request.state)

    def reserved(one: Reservation) -> Html:
        words = h("span.words", h("span.lines", one.subject), h("span.line.dim", one.holder))
        return h("li.row", words, buttons(one, f"/reservations/{one.id}", state, ["release"]), data_key=one.id)

    def asked(one: Approval) -> Html:
        words = h("span.words", h("span.lines", one.deed), h("span.line.dim", one.asker))
        return h("li", h("a.row", words, parts.badge(one.state), href=addresses.approval(one.id)), data_key=one.id)

    gauges = (h("div", h("dt", one.label), h(f"dd.{one.tone}", one.value)) for one in listed if isinstance(one, Gauge))
    reservations, approvals = state.reservations.values(), state.approvals.values()
    signed_in = (
        h("span.words", f"This browser acts as {state.me}."),
        h("button", "Log out", type="button", id="logout"),
    )
    body = [
        heading("Hub"),
        h("div.card.padded", h("dl.facts.wide", gauges)),
        bool(state.pauses) and section("Pauses", (pause_banner(one, request.live) for one in state.pauses)),
        bool(reservations) and section("Reservations", rows(map(reserved, reservations))),
        bool(approvals) and section("Open approvals", rows(map(asked, approvals))),
        section("Login", h("div.card.row", signed_in)),
    ]
    return Page("Hub", body)


def _nothing_yet(state: ViewState, words: str) -> Html:
    return _first_steps() if listings.has_no_work(state) else empty(state, words)


def _groups(listed: list[Item]) -> Iterator[tuple[Group, list[Any]]]:
    starts = [(index, item) for index, item in enumerate(listed) if isinstance(item, Group)]
    for (start, group), end in zip(starts, [*(index for index, _ in starts[1:]), len(listed)], strict=False):
        yield group, listed[start + 1 : end]
