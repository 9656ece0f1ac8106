"""`squadbus demo`."""

import asyncio
import shutil
import tempfile
from collections.abc import Awaitable

import click

from squadbus.base.errors import Refused, SquadbusError
from squadbus.base.programs import on_stop_signal
from squadbus.base.tasks import stop
from squadbus.cli.common import local
from squadbus.cli.demo_squad.checks import Check, check_outcome
from squadbus.cli.demo_squad.history_printer import HistoryPrinter
from squadbus.cli.demo_squad.scenario import Scenario
from squadbus.cli.demo_squad.squad import DemoSquad
from squadbus.cli.output import Output
from squadbus.cli.watch import require_terminal
from squadbus.views.state import ViewState

YOUR_TURN = (
    "Your turn, as alice. Pick a row that needs you, with the up and down arrows. "
    "Then a approves, t retries and m replies. P pauses all."
)

_AFTER_SCENARIO = "`squadbus up` starts one that lasts, and `squadbus demo --work` shows a backlog being merged."
_AFTER_WORK = """In a repository of your own, with real agents:
  squadbus work TODO.md --agent claude=2 --agent codex --check 'npm test' --until-done
`squadbus demo` shows the live view."""
_HEADLESS_PACE = 0.08
_HEADLESS_SECONDS = 150


@click.command()
@click.option("--work", is_flag=True, help="Watch `squadbus work` merge a small backlog, in place of the live view.")
@click.option("--headless", is_flag=True, help="Print the events of both demos quickly, check them, and end.")
@click.option("--light", is_flag=True, help="Start in the light theme.")
@local
async def demo(out: Output, work: bool, headless: bool, light: bool) -> None:
    """Watch a throw-away squad of scripted agents at work.

    It runs in a temporary folder, on loopback, and touches no squad of yours. When it ends, all of it is gone.
    """
    headless = headless or out.as_json
    pace = _HEADLESS_PACE if headless else 1
    if not (headless or work):
        require_terminal(out, "Use `squadbus demo --headless`.")
    task = asyncio.current_task()
    assert task is not None
    on_stop_signal(lambda: task.cancelling() or task.cancel())
    out.remark("Starting a throw-away hub…")
    try:
        if not work:
            async with DemoSquad(pace) as squad:
                await (_print_scenario(squad, out) if headless else _show_scenario(squad, light))
        if work or (headless and shutil.which("git")):
            async with DemoSquad(pace) as squad:  # of its own, since the scenario's agents claim whatever is on offer
                await _merge_backlog(squad, out)
    except asyncio.CancelledError:
        raise click.Abort from None
    out.remark(f"\nThe demo's squad is gone. {_AFTER_WORK if work else _AFTER_SCENARIO}")


async def _run_under_view(squad: DemoSquad, state: ViewState) -> None:
    """Runs the scenario under the live view, whose viewer is free to upset it."""

    async def explain(text: str) -> None:
        state.caption = text

    scenario = Scenario(squad, explain)
    try:
        await scenario.run()
        state.caption = YOUR_TURN
        await scenario.leave_busy()
    except SquadbusError as error:
        state.caption = f"The scenario ends here. {error.message} The squad is yours: ? lists every key."


async def _show_scenario(squad: DemoSquad, light: bool) -> None:
    from squadbus.tui.app import SquadApp
    from squadbus.views.live import Live

    live = Live(squad.operator)
    running = asyncio.create_task(_run_under_view(squad, live.state))
    try:
        await SquadApp(live, light=light).show()
    finally:
        await stop(running)


async def _print_scenario(squad: DemoSquad, out: Output) -> None:
    printer = HistoryPrinter(squad.operator, out)
    scenario = Scenario(squad, printer.explain)
    printing = asyncio.create_task(printer.keep_printing())
    try:
        await _in_time(scenario.run(), "The scenario did not end")
    finally:
        await stop(printing)
    await printer.explain("Checked against the hub's history:")
    _conclude(out, check_outcome(printer.records, scenario.fences))


async def _merge_backlog(squad: DemoSquad, out: Output) -> None:
    from squadbus.cli.demo_squad import shop
    from squadbus.cli.demo_squad.backlog import BacklogDemo
    from squadbus.cli.work_display import Display

    tempfile.tempdir = str(squad.folder)  # so that even `kill -9` leaves nothing of the run's
    display = Display(out)
    display.note("\nalice gives `squadbus work` this backlog. The agents are scripted: no model runs.\n", "bold")
    display.note(shop.BACKLOG)
    backlog = BacklogDemo(squad, display)
    await _in_time(backlog.run(), "The backlog was not merged")
    display.note("Checked against git and the hub's history:", "bold")
    _conclude(out, await backlog.check_outcome())


async def _in_time(work: Awaitable[None], failure: str) -> None:
    try:
        await asyncio.wait_for(work, _HEADLESS_SECONDS)
    except TimeoutError:
        raise Refused("demo_stalled", f"{failure} within {_HEADLESS_SECONDS} s.") from None


def _conclude(out: Output, checks: list[Check]) -> None:
    for claim, holds in checks:
        mark = click.style("✓", fg="green") if holds else click.style("✗", fg="red")
        out.styled({"check": claim, "holds": holds}, f"  {mark} {claim}")
    if not all(check.holds for check in checks):
        raise Refused("demo_failed", "The scenario did not go as planned.")
