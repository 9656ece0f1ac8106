"""`squadbus demo`."""

import asyncio
import signal

import click

from squadbus.base.errors import Refused, SquadbusError
from squadbus.base.tasks import stop
from squadbus.cli.common import local
from squadbus.cli.demo_squad.outcome import judge
from squadbus.cli.demo_squad.stage import Stage
from squadbus.cli.demo_squad.story import Story
from squadbus.cli.demo_squad.transcript import Transcript
from squadbus.cli.output import Output
from squadbus.cli.watch import require_terminal
from squadbus.tui.picture import Picture

YOUR_TURN = (
    "Your turn, as alice. Pick a row that needs you, with the up and down arrows. "
    "Then a approves, t retries and m replies. P pauses all."
)

_HEADLESS_PACE = 0.08
_HEADLESS_SECONDS = 150


@click.command()
@click.option("--headless", is_flag=True, help="Print the events in place of the live view, check them, and end.")
@click.option("--light", is_flag=True, help="Start in the light theme.")
@local
async def demo(out: Output, headless: bool, light: bool) -> None:
    """Watch a throw-away squad of scripted agents at work.

    It runs in a temporary folder, on loopback, and touches no squad of yours. When it ends, all of it is gone.
    """
    if not (headless or out.as_json):
        require_terminal(out, "Use `squadbus demo --headless`.")
    task = asyncio.current_task()
    assert task is not None
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
    out.remark("Starting a throw-away hub…")
    try:
        async with Stage(_HEADLESS_PACE if headless or out.as_json else 1) as stage:
            await (_print_story(stage, out) if headless or out.as_json else _show_story(stage, light))
    except asyncio.CancelledError:
        raise click.Abort from None
    out.remark("\nThe demo's squad is gone. `squadbus up` starts one that lasts.")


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
    from squadbus.tui.live import Live

    live = Live(stage.operator)
    director = asyncio.create_task(direct(stage, live.picture))
    try:
        await SquadApp(live, light=light).show()
    finally:
        await stop(director)


async def _print_story(stage: Stage, out: Output) -> None:
    transcript = Transcript(stage.operator, out.as_json)
    story = Story(stage, transcript.narrate)
    printing = asyncio.create_task(transcript.keep_printing())
    try:
        async with asyncio.timeout(_HEADLESS_SECONDS):
            await story.play()
    except TimeoutError:
        raise Refused("demo_stalled", f"The story did not end within {_HEADLESS_SECONDS} s.") from None
    finally:
        await stop(printing)
    await transcript.narrate("Checked against the hub's history:")
    checks = judge(transcript.records, story.fences)
    for check in checks:
        transcript.conclude(check)
    if not all(check.holds for check in checks):
        raise Refused("demo_failed", "The story did not go as told.")
