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
from squadbus.cli.demo_squad.outcome import Check, judge
from squadbus.cli.demo_squad.stage import Stage
from squadbus.cli.demo_squad.story import Story
from squadbus.cli.demo_squad.transcript import Transcript
from squadbus.cli.output import Output
from squadbus.cli.watch import require_terminal
from squadbus.views.picture import Picture

YOUR_TURN = (
    "Your turn, as alice. Pick a row that needs you, with the up and down arrows. "
    "Then a approves, t retries and m replies. P pauses all."
)

_AFTER_STORY = "`squadbus up` starts one that lasts, and `squadbus demo --work` shows a backlog being merged."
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
            async with Stage(pace) as stage:
                await (_print_story(stage, out) if headless else _show_story(stage, light))
        if work or (headless and shutil.which("git")):
            async with Stage(pace) as stage:  # of its own, since the story's agents claim whatever is on offer
                await _merge_backlog(stage, out)
    except asyncio.CancelledError:
        raise click.Abort from None
    out.remark(f"\nThe demo's squad is gone. {_AFTER_WORK if work else _AFTER_STORY}")


async def direct(stage: Stage, picture: Picture) -> None:
    """Plays the story under the live view, whose viewer is free to upset it."""

    async def narrate(text: str) -> None:
        picture.caption = text

    story = Story(stage, narrate)
    try:
        await story.play()
        picture.caption = YOUR_TURN
        await story.carry_on()
    except SquadbusError as error:
        picture.caption = f"The story ends here. {error.message} The squad is yours: ? lists every key."


async def _show_story(stage: Stage, light: bool) -> None:
    from squadbus.tui.app import SquadApp
    from squadbus.views.live import Live

    live = Live(stage.operator)
    director = asyncio.create_task(direct(stage, live.picture))
    try:
        await SquadApp(live, light=light).show()
    finally:
        await stop(director)


async def _print_story(stage: Stage, out: Output) -> None:
    transcript = Transcript(stage.operator, out)
    story = Story(stage, transcript.narrate)
    printing = asyncio.create_task(transcript.keep_printing())
    try:
        await _in_time(story.play(), "The story did not end")
    finally:
        await stop(printing)
    await transcript.narrate("Checked against the hub's history:")
    _conclude(out, judge(transcript.records, story.fences))


async def _merge_backlog(stage: Stage, out: Output) -> None:
    from squadbus.cli.demo_squad import shop
    from squadbus.cli.demo_squad.backlog import BacklogDemo
    from squadbus.cli.work_display import Display

    tempfile.tempdir = str(stage.folder)  # so that even `kill -9` leaves nothing of the run's
    display = Display(out)
    display.note("\nalice gives `squadbus work` this backlog. The agents are scripted: no model runs.\n", "bold")
    display.note(shop.BACKLOG)
    backlog = BacklogDemo(stage, display)
    await _in_time(backlog.play(), "The backlog was not merged")
    display.note("Checked against git and the hub's history:", "bold")
    _conclude(out, await backlog.judge())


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
        raise Refused("demo_failed", "The story did not go as told.")
