"""What `squadbus work` shows: a line for each event, a live summary below them, and a report at the end."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from squadbus.base.tasks import stop
from squadbus.base.text import one_line, printable, shorten
from squadbus.cli.output import Output, print_json
from squadbus.supervisor.usage import dollars
from squadbus.work.names import label_of
from squadbus.work.progress import Progress, TaskRow
from squadbus.work.settings import Settings
from squadbus.work.store import Store

if TYPE_CHECKING:
    from squadbus.work.context import RunEvent

REFRESH_SECONDS = 0.5
MOST_ROWS, MOST_NEEDS = 40, 5
_TITLE_COLUMN = 2
_MARKS = {
    "started": ("▸", "blue"),
    "working": ("▸", "blue"),
    "sent_back": ("↺", "yellow"),
    "asking": ("?", "magenta"),
    "merged": ("✓", "green"),
    "done": ("✓", "green"),
    "stuck": ("✗", "red"),
    "handed_on": ("→", "yellow"),
    "lost": ("!", "yellow"),
    "warning": ("!", "yellow"),
    "elsewhere": ("!", "yellow"),
}


class Display:
    """All text from agents and members goes through `Text`, and so is never taken for markup."""

    def __init__(self, out: Output) -> None:
        self._as_json = out.as_json
        self._console = Console(highlight=False, quiet=out.as_json)
        if not self._console.is_terminal:
            self._console.width = 160
        self._label_width = 0

    def note(self, text: str, style: str = "") -> None:
        self._console.print(Text(printable(text), style))

    def doing(self, text: str) -> AbstractContextManager[object]:
        return self._console.status(f"{text}…") if self._console.is_terminal else nullcontext()

    def introduce(self, settings: Settings, store: Store) -> None:
        counts = Counter(kind.vendor for kind in settings.workers)
        self._label_width = max(len(f"{vendor}-{count}") for vendor, count in counts.items())
        workers = ", ".join(f"{count} {vendor}" for vendor, count in counts.items())
        if settings.permissions == "allow":
            self.note("Workers may run any command without asking you.", "yellow")
        review = f", reviewed by {settings.reviewer.vendor}" if settings.reviewer else ""
        self.note(
            f"Workers: {workers}{review}. They merge into {store.branch}, and may spend {dollars(settings.budget)}.\n"
        )

    def event(self, event: "RunEvent") -> None:
        if self._as_json:
            return print_json(event)
        if event.task is None:
            return self._console.print(Text.assemble(("! ", "yellow"), printable(event.text)))
        line = _grid(4)
        line.add_row(
            Text(time.strftime("%H:%M:%S", time.localtime(event.at)), "dim"),
            _marked(event.event, 11),
            Text(event.task, "bold"),
            Text((event.worker or "").ljust(self._label_width), "cyan"),
            Text(shorten(_gist(event.text) if event.event == "stuck" else one_line(event.text), 300)),
        )
        return self._print(line)

    @asynccontextmanager
    async def following(self, progress: Callable[[], Progress]) -> AsyncIterator[None]:
        async def refresh(live: Live) -> None:
            while True:
                live.update(_summary(progress()), refresh=True)
                await asyncio.sleep(REFRESH_SECONDS)

        if self._as_json or not self._console.is_terminal:
            yield
            return
        with Live(console=self._console, auto_refresh=False, transient=True) as live:
            refreshing = asyncio.create_task(refresh(live))
            try:
                yield
            finally:
                await stop(refreshing)

    def report(self, progress: Progress, *, with_advice: bool = True) -> None:
        if self._as_json:
            return print_json(progress)
        parts: list[RenderableType] = ["", _headline(progress, progress.summary), ""]
        parts += [_indented(_tasks(progress)), ""] if progress.tasks else []
        parts += [_indented(_workers(progress)), ""] if progress.is_running else []
        parts += [*_needs(progress, in_full=True), *_last_words(progress)] if with_advice else []
        return self._print(Group(*parts))

    def _print(self, renderable: RenderableType) -> None:
        """Without the blanks that fill a table's cells to the end of the line."""
        lines = self._console.render_lines(renderable, pad=False)
        texts = [Text.assemble(*((part.text, part.style or "") for part in line)) for line in lines]
        for text in texts:
            text.rstrip()
        self._console.print(Text("\n").join(texts))


def _summary(progress: Progress) -> RenderableType:
    top = _grid(1)
    bar = ProgressBar(progress.total or 1, progress.finished, width=16, complete_style="green", finished_style="green")
    top.add_row(bar, _headline(progress, progress.summary.partition(",")[0]))
    is_idle = all(worker.task is None for worker in progress.workers)
    hint = (
        "Waiting for more work. Ctrl-C ends the run." if is_idle else "Ctrl-C stops the run, and keeps unfinished work."
    )
    return Group("", top, _indented(_workers(progress)), "", *_needs(progress, in_full=False), Text(hint, "dim"))


def _headline(progress: Progress, summary: str) -> Text:
    usage, style = progress.usage, "bold green" if progress.finished == progress.total else "bold"
    spent = "at least " * bool(usage.uncounted or usage.unpriced_tokens) + dollars(usage.usd)
    cost = f"{spent} of {dollars(progress.budget)}"
    facts = "cost unknown" if usage.cost == "unknown" else cost, _duration(progress.seconds)
    return Text.assemble((summary, style), *((f" · {fact}", "dim") for fact in facts))


def _workers(progress: Progress) -> Table:
    table, titles = _grid(4), {task.id: task.title for task in progress.tasks}
    for worker in progress.workers:
        activity = shorten(one_line(worker.activity), 28)
        style = (
            "yellow" if activity.startswith(("waiting", "held", "paused", "resting")) else "" if worker.task else "dim"
        )
        table.add_row(
            Text(worker.name, "cyan"),
            Text(activity.ljust(10), style),
            Text(_duration(time.time() - worker.since).rjust(3) if worker.task and worker.since else "", "dim"),
            Text(worker.task or "", "bold"),
            Text(one_line(titles.get(worker.task or "", "")), no_wrap=True, overflow="ellipsis"),
        )
    return table


def _tasks(progress: Progress) -> RenderableType:
    """Of a long backlog, what is not merged comes first."""
    shown = sorted(progress.tasks, key=lambda task: task.state in ("merged", "done", "cancelled"))[:MOST_ROWS]
    rows = [_task_cells(task, progress) for task in progress.tasks if task in shown]
    filled = [column for column in range(len(rows[0])) if any(row[column] for row in rows)]
    table = Table.grid(padding=(0, 2))
    for column in filled:
        table.add_column(no_wrap=column != _TITLE_COLUMN, max_width=60)
    for row in rows:
        table.add_row(*(row[column] for column in filled))
    more = len(progress.tasks) - len(shown)
    return Group(table, Text(f"and {more} more: squadbus batch show {progress.batch}", "dim")) if more else table


def _task_cells(task: TaskRow, progress: Progress) -> list[Text]:
    who = "" if task.state == "queued" else label_of(task.by or "", progress.batch, progress.member)
    return [
        _marked(task.state),
        Text(task.id, "bold"),
        Text(one_line(task.title), no_wrap=True, overflow="ellipsis"),
        Text(shorten(task.detail, 24), "dim") if task.state == "waiting" else Text(who, "cyan"),
        Text(dollars(task.usage.usd) if task.usage and task.usage.usd else "", "dim"),
        Text((task.commit or "")[:8], "dim"),
    ]


def _needs(progress: Progress, *, in_full: bool) -> list[RenderableType]:
    """What waits for the person, each with the command that answers it."""
    needs = []
    for one in progress.approvals:
        asker, others = label_of(one.asker, progress.batch, progress.member), "  (or with --for-run, or deny)" * in_full
        needs.append((f"{asker} asks", one.deed, one_line(one.deed), f"squadbus approval approve {one.id}", others))
    for task in (task for task in progress.tasks if task.state == "stuck"):
        command = f'squadbus handoff retry {task.id} --text "YOUR ANSWER"'
        needs.append((f"{task.id} is stuck", task.detail, _gist(task.detail), command, ""))
    parts: list[RenderableType] = []
    for heading, text, gist, command, others in needs[: MOST_ROWS if in_full else MOST_NEEDS]:
        answer = _indented(Text.assemble(("$ ", "dim"), (command, "cyan"), (others, "dim")))
        if in_full:
            parts += [Text(heading, "bold yellow"), _indented(_indented(Text(printable(text)))), answer, ""]
        else:
            parts += [Text.assemble((f"{heading}: ", "yellow"), gist, no_wrap=True, overflow="ellipsis"), answer]
    return [*parts, ""] if parts and not in_full else parts


def _gist(words: str) -> str:
    """On one line, and from its last question if it has one."""
    lines = [line.strip() for line in words.splitlines() if line.strip()]
    start = max((number for number, line in enumerate(lines) if line.rstrip("*").endswith("?")), default=0)
    return one_line(" ".join(lines[start:]))


def _last_words(progress: Progress) -> list[RenderableType]:
    lines: list[RenderableType] = []
    if not progress.is_running and progress.finished < progress.total:
        lines.append(
            Text(f"{printable(progress.ending or 'Its runner was killed.')} Run `squadbus work` again to carry on.")
        )
    if progress.counts.get("merged"):
        lines.append(Text.assemble("To take the work into your branch: ", (f"git merge {progress.branch}", "cyan")))
    return lines


def _marked(word: str, width: int = 0) -> Text:
    mark, colour = _MARKS.get(word, ("·", "dim"))
    return Text(f"{mark} {word.replace('_', ' ')}".ljust(width), colour)


def _grid(fixed_columns: int) -> Table:
    """Only its last column gives way in a narrow terminal."""
    table = Table.grid(padding=(0, 2))
    for _ in range(fixed_columns):
        table.add_column(no_wrap=True)
    table.add_column()
    return table


def _indented(renderable: RenderableType) -> Padding:
    return Padding(renderable, (0, 0, 0, 2), expand=False)


def _duration(seconds: float) -> str:
    hours, minutes = divmod(int(seconds // 60), 60)
    if seconds < 60:
        return f"{max(0, int(seconds))}s"
    return f"{hours}h {minutes}m" if hours else f"{minutes}m"
