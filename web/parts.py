"""The pieces that pages are made of."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from squadbus.base.text import shorten
from squadbus.bus.wire.history import Record
from squadbus.control.rows import Handoff
from squadbus.identity.names import HUB, member_of
from squadbus.presence.model import Presence
from squadbus.views import actions, addresses, wording
from squadbus.views.details import Fact
from squadbus.views.items import Item
from squadbus.views.live import Live
from squadbus.views.state import ViewState
from squadbus.views.wording import Ago, Block, Link, Moment, Name, Part, State, Toned
from squadbus.web.html import Child, Html, h, icon, joined

_LABELS = {
    "approve for run": "For this run",
    "offer": "Offer work",
    "cancel": "Cancel task",
    "limits": "Set limits",
}
_PRIMARY = frozenset({"approve", "accept", "retry", "resume", "resume all"})
_PROGRESS = (("done", "good"), ("claimed", "accent"), ("unproven", "warn"), ("blocked", "bad"), ("orphaned", "bad"))
_QUOTED_CHARACTERS = 300
_MEMBER_TONES = 6


class PageRequest(NamedTuple):
    """One request for a page."""

    live: Live
    path: str
    query: Mapping[str, str]

    @property
    def state(self) -> ViewState:
        return self.live.state

    def number(self, name: str) -> int | None:
        typed = self.query.get(name, "")
        return int(typed) if typed.isascii() and typed.isdecimal() and len(typed) < 18 else None

    def with_query(self, **changes: object) -> str:
        return f"{self.path}?{urlencode({**self.query, **changes})}"


class Page(NamedTuple):
    title: str
    body: Child
    tab: str = ""
    rest: float = 1  # seconds that a browser waits before it asks for this page again


def heading(title: Child, *buttons: Child, above: Child = None, below: Child = None) -> Html:
    words = h("div.titles", above, h("h1", title, tabindex=-1), below and h("p.dim", below))
    return h("div.heading", words, any(buttons) and h("div.buttons", buttons))


def section(title: Child, *body: Child, aside: Child = None, key: str | None = None) -> Html:
    return h("section", h("div.section-title", h("h2", title), aside), body, data_key=key)


def rows(listed: Iterable[Child]) -> Html:
    return h("ul.card.rows", listed)


def empty(state: ViewState, words: str) -> Html:
    return h("p.card.empty", wording.if_empty(words, state))


def more(words: str, path: str) -> Html:
    return h("p.more", h("a.button", words, href=path, data_stay=True))


def back(words: str, path: str) -> Html:
    return h("a.back", icon("back"), words, href=path)


def badge(state: str, words: str | None = None) -> Html:
    sign, tone = wording.look_of(state)
    return h(f"span.badge.{tone}", h("span.sign", sign, aria_hidden="true"), words or wording.in_words(state))


def state_of(handoff: Handoff) -> Html:
    # A handoff that waits does so for other work, not for a person as an agent does.
    return badge("", "waiting") if handoff.state == "waiting" else badge(handoff.state)


def ago(milliseconds: int | None) -> Html:
    """The script fills it in, by the reader's own clock and language."""
    return h("time", data_ago=milliseconds) if milliseconds else Html()


def moment(milliseconds: int) -> Html:
    return h("time", data_at=milliseconds)


def avatar(address: str, state: ViewState) -> Html:
    members, member = list(state.members), member_of(address)
    tone = f"member{members.index(member) % _MEMBER_TONES}" if member in members else "dim"
    shape = "agent" if "/" in address else "person"
    return h(f"span.avatar.{shape}.{tone}", address.rpartition("/")[2][:1].upper(), aria_hidden="true")


def drawn(parts: Iterable[Part], *, links: bool = True) -> Html:
    return joined(_drawn(part, links) for part in parts)


def _drawn(part: Part, links: bool) -> Child:
    match part:
        case Name(address) if links and address != HUB and not address.startswith("#"):
            return h("a.name", address, href=addresses.agent(address))
        case Name(address):
            return h("span.name", address)
        case Link(text, path):
            return h("a", text, href=path) if links else text
        case State(state):
            return badge(state)
        case Moment(milliseconds):
            return moment(milliseconds)
        case Ago(milliseconds):
            return h("span.dim", ago(milliseconds))
        case Toned(text, tone):
            return text and h(f"span.{tone}", text)
        case Block(text, is_code):
            return h("div.code" if is_code else "div.prose", text)
    return part


def facts(listed: Iterable[Fact], *, links: bool = True) -> Html:
    def fact(label: str, parts: list[Part]) -> Html:
        is_long = any(isinstance(part, Block) for part in parts)
        return h("div.long" if is_long else "div", h("dt", label.capitalize()), h("dd", drawn(parts, links=links)))

    return h("dl.facts", (fact(*one) for one in listed))


def buttons(item: Item | None, path: str, state: ViewState, wanted: Sequence[str]) -> list[Html]:
    """Those of the wanted actions that make sense now, in that order."""
    forms = {action.word: form for action, form in actions.possible(item, state, wanted)}
    return [
        h(
            "button.primary" if word in _PRIMARY or (forms[word].title == "Reply") else "button",
            "Reply" if forms[word].title == "Reply" else _LABELS.get(word, word.capitalize()),
            type="button",
            title=forms[word].title,
            aria_label="Approve for this run" if word == "approve for run" else None,
            data_key=word,
            data_action=word,
            data_path=path,
            data_at_once=word == "dismiss",
        )
        for word in wanted
        if word in forms
    ]


def progress(counts: Mapping[str, int]) -> Html:
    total, start, bars = max(sum(counts.values()) - counts.get("cancelled", 0), 1), 0.0, []
    for state, tone in _PROGRESS:
        if share := 100 * counts.get(state, 0) / total:
            bars.append(h(f"rect.{tone}", x=f"{start:.2f}%", width=f"{share:.2f}%", height="100%"))
            start += share
    return h("svg.progress", bars, role="img", aria_label=wording.tally(dict(counts)))


def done_of(counts: Mapping[str, int]) -> str:
    return f"{counts.get('done', 0):,} of {sum(counts.values()) - counts.get('cancelled', 0):,} done"


def handoff_row(handoff: Handoff) -> Html:
    who = handoff.owner or handoff.last_owner
    if handoff.state == "offered":
        who = f"for {handoff.to or handoff.capability or 'anyone'}"
    elif handoff.state == "waiting":
        who = f"after {', '.join(handoff.waits_for[:3]) or 'an approval'}"
    elif handoff.owner and handoff.progress:
        who = f"{who}: {handoff.progress}"
    words = h("span.line", handoff.title), h("span.line.dim", handoff.id, who and f" · {who}")
    link = h("a.row", h("span.words", words), state_of(handoff), href=addresses.handoff(handoff.id))
    return h("li", link, data_key=handoff.id)


def agent_row(agent: Presence, state: ViewState) -> Html:
    doing = wording.describe_stop(agent) if agent.state == "paused" else agent.activity
    below = " · ".join(filter(None, (agent.vendor, doing if agent.state != "offline" else None)))
    words = h("span.words", h("span.line", agent.name), below and h("span.line.dim", below))
    link = h("a.row", avatar(agent.name, state), words, badge(agent.state), href=addresses.agent(agent.name))
    return h("li", link, data_key=agent.name)


def record_row(record: Record, state: ViewState, words: Sequence[str] = ()) -> Html:
    """With `words`, a long text is quoted from where the first of them is."""
    said = wording.happening(record, state)
    said = [excerpt(part, words) if isinstance(part, str) else part for part in said]
    top = h("span.top", h("span.name", record.sender), h("span.dim", ago(record.time)))
    body = h("span.words", top, h("span.lines", drawn(said, links=False)))
    return h("li", h("a.row", avatar(record.sender, state), body, href=address_of(record)), data_key=record.position)


def excerpt(text: str, words: Sequence[str] = ()) -> str:
    start = text.lower().find(words[0].lower()) if words else 0
    return shorten(f"…{text[start - 30 :]}" if start > 60 else text, _QUOTED_CHARACTERS)


def address_of(record: Record) -> str:
    if record.event is not None and record.about and record.kind in ("handoff", "approval"):
        return (addresses.handoff if record.kind == "handoff" else addresses.approval)(record.about[0])
    return (addresses.mail if record.kind == "mail" else addresses.record)(record.id)
