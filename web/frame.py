"""What is around every page: the squad's name, the way to the other pages, and what is wrong or paused."""

from collections.abc import Iterator

from squadbus.bus.directory import Pause
from squadbus.views import addresses, listings
from squadbus.views.live import Live
from squadbus.views.wording import describe_pause
from squadbus.web.html import Child, Html, h, icon, joined
from squadbus.web.parts import Page, buttons

_TABS = {
    "needs": ("Needs you", "/"),
    "board": ("Board", "/board"),
    "agents": ("Agents", "/agents"),
    "mail": ("Mail", "/mail"),
    "report": ("Report", "/report"),
}
_PAUSES_SHOWN = 3


def framed(page: Page, live: Live | None) -> Html:
    main = h("main", _banners(live) if live else None, h("div.page", page.body, data_key="page"), id="main")
    return joined([_header(page, live), _tabs(page, live), main])


def _header(page: Page, live: Live | None) -> Html:
    text, tone = live.status if live else ("✗ offline", "bad")
    sign, _, word = text.partition(" ")
    brand = h("a.brand", h("img", src="/static/icon.svg", alt=""), live.state.squad if live else "squadbus", href="/")
    status = h(f"a.status.{tone}", h("span.sign", sign, aria_hidden="true"), word, href="/hub", title="The hub's state")
    search = h("a.tool", icon("search"), h("span", "Search"), href="/search", aria_current=_current(page, "search"))
    pause: Child = None
    if live and live.state.viewer.is_operator and not live.state.pause_of("squad"):
        pause = h(
            "button.tool", icon("pause"), h("span", "Pause all"), type="button", data_action="pause all", data_path="/"
        )
    return h("header", brand, status, search, pause)


def _tabs(page: Page, live: Live | None) -> Html:
    count = len(live.state.needs) if live else 0

    def tab(name: str, words: str, path: str) -> Html:
        number = name == "needs" and count > 0 and h("span.count", str(count) if count < 100 else "99+")
        return h("a", icon(name), h("span", words), number, href=path, aria_current=_current(page, name))

    return h("nav", (tab(name, *where) for name, where in _TABS.items()), aria_label="Pages")


def _current(page: Page, tab: str) -> str | None:
    return "page" if page.tab == tab else None


def _banners(live: Live) -> Iterator[Child]:
    state = live.state
    pauses = listings.pauses(state)
    yield state.trouble and h("p.banner.bad", state.trouble, role="alert", data_key="trouble")
    for pause in pauses[:_PAUSES_SHOWN]:
        yield pause_banner(pause, live)
    if (others := len(pauses) - _PAUSES_SHOWN) > 0:
        yield h("p.banner.warn", h("a", f"And {others:,} more paused", href="/hub"))


def pause_banner(pause: Pause, live: Live) -> Html:
    kind, _, name = pause.scope.partition(":")
    path = "/" if kind == "squad" else addresses.batch(name) if kind == "batch" else addresses.agent(name)
    offered = buttons(pause, path, live.state, ["pause now", "resume all" if kind == "squad" else "resume"])
    return h(
        "p.banner.warn",
        h("span", describe_pause(pause)),
        h("span.buttons", offered),
        data_key=f"{pause.scope} {pause.by}",
    )
