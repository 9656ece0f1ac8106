"""The report, with charts."""

from collections.abc import Callable, Mapping
from urllib.parse import urlencode

from squadbus.supervisor.usage import Usage
from squadbus.views import addresses, wording
from squadbus.views.report import Report, Task, Wait, load_report
from squadbus.web import parts
from squadbus.web.html import Child, Html, h
from squadbus.web.parts import Page, PageRequest, heading, more, rows, section

_PERIODS = {24: "Day", 168: "Week", 720: "Month"}
_HOUR_MS = 3_600_000
_STEPS = 200
_ROWS = 8
_ADDRESSES: dict[str, Callable[[str], str]] = {
    "task": addresses.handoff,
    "agent": addresses.agent,
    "member": addresses.agent,
}


async def report(request: PageRequest) -> Page:
    batch, most = request.query.get("batch") or None, request.number("rows") or _ROWS
    hours = request.number("hours") or (None if batch else 24)
    since = None if hours is None else max(request.state.now - hours * _HOUR_MS, 0)
    found = await load_report(request.live.agent, since=since, batch=batch)
    finished = sorted((*found.merged, *found.done), key=lambda task: -task.at)
    periods = (
        h(
            "a",
            words,
            href=f"/report?{urlencode({'hours': length} | ({'batch': batch} if batch else {}))}",
            aria_current=length == hours and "page",
            data_stay=True,
        )
        for length, words in _PERIODS.items()
    )
    longest = max(len(finished), len(found.stuck), len(found.waits), *map(len, found.cost.values()))
    work = [
        bool(finished) and section("Finished over time", _over_time(finished), key="time"),
        bool(found.stuck) and section("Stuck", rows(_task(one, one.result) for one in found.stuck[:most]), key="stuck"),
        bool(found.waits) and section("Waits for a person", _waits(found.waits[:most]), key="waits"),
        bool(finished) and section("Finished", rows(_task(one, _outcome(one)) for one in finished[:most]), key="done"),
    ]
    costs = [
        section(f"Cost by {what}", _costs(what, found.cost[what], most), key=what)
        for what in ("vendor", "member", "agent", "task")
        if found.cost[what]
    ]
    body = [
        heading(f"Report on {batch}" if batch else "Report", below=["Since ", parts.moment(found.since)]),
        h("div.choices", periods),
        _figures(found),
        h("div.columns", h("div", work), h("div", costs)),
        longest > most and more("Show more", request.with_query(rows=most * 8)),
    ]
    return Page("Report", body, "report", rest=15)


def _figures(found: Report) -> Html:
    figures = {
        "Merged": f"{len(found.merged):,}",
        "Done, not merged": f"{len(found.done):,}",
        "Stuck": f"{len(found.stuck):,}",
        "Still open": f"{sum(found.open.values()):,}",
        "Waited for a person": wording.duration(found.waited_seconds),
        "Cost": found.total.cost if found.total else "unknown",
    }
    return h("dl.figures", (h("div.card", h("dt", label), h("dd", value)) for label, value in figures.items()))


def _outcome(task: Task) -> str:
    return f"merged as {task.commit[:8]}" if task.commit else task.result


def _task(task: Task, note: str) -> Html:
    words = h(
        "span.words", h("span.line", task.title), h("span.line.dim", task.id, note and f" · {parts.excerpt(note)}")
    )
    return h("li", h("a.row", words, parts.badge(task.state), href=addresses.handoff(task.id)), data_key=task.id)


def _over_time(finished: list[Task]) -> Html:
    """A running total, from the first to the last. `finished` has the latest first."""
    start, end, count = finished[-1].at, finished[0].at, len(finished)
    totals = {
        _STEPS * (task.at - start) // max(end - start, 1): total for total, task in enumerate(reversed(finished), 1)
    }
    points, height = ["-5,100"], 100.0
    for x, total in totals.items():
        points += f"{x},{height:.1f}", f"{x},{(height := 100 - 100 * total / count):.1f}"
    line = " ".join([*points, f"{_STEPS + 5},0"])
    shapes = h("polygon.good", points=f"{line} {_STEPS + 5},100"), h("polyline", points=line)
    summary = f"{count:,} finished in {wording.duration((end - start) / 1000)}"
    box = f"-5 0 {_STEPS + 10} 100"
    chart = h("svg.chart", shapes, viewBox=box, preserveAspectRatio="none", role="img", aria_label=summary)
    return h("div.card.padded", h("p.dim", summary), chart, h("div.top.dim", parts.moment(start), parts.moment(end)))


def _waits(waits: list[Wait]) -> Html:
    def bar(wait: Wait) -> Html:
        address = (addresses.approval if wait.kind == "approval" else addresses.handoff)(wait.about)
        value = wording.duration(wait.seconds) + ("" if wait.is_over else " so far")
        return _bar(parts.excerpt(wait.text), address, value, wait.seconds / (waits[0].seconds or 1), "warn")

    return rows(map(bar, waits))


def _costs(what: str, costs: Mapping[str, Usage], most: int) -> Html:
    top, address_of = max(usage.usd for usage in costs.values()) or 1, _ADDRESSES.get(what)
    return rows(
        _bar(name, address_of(name) if address_of and name != "no task" else None, usage.cost, usage.usd / top)
        for name, usage in list(costs.items())[:most]
    )


def _bar(label: Child, address: str | None, value: str, share: float, tone: str = "accent") -> Html:
    bar = h("svg.progress", h(f"rect.{tone}", width=f"{100 * share:.2f}%", height="100%"), aria_hidden="true")
    words = h("span.words", h("span.top", h("span.line", label), h("span.name", value)), bar)
    return h("li", h("a.row", words, href=address) if address else h("div.row", words))
