"""`squadbus away`."""

import click

from squadbus.adapters.away import set_away
from squadbus.cli.acting import require_person
from squadbus.cli.common import local
from squadbus.cli.output import Output
from squadbus.identity.home import Home

_AWAY = """\
You are away. The permission prompts of agents on this device now wait for your answer from afar.
  - Answer them in `squadbus needs`, `squadbus watch` or `squadbus web`. `squadbus notify add` tells you of each.
  - Codex, Copilot and Qwen Code show no dialog meanwhile. One that is open already stays at its terminal.
  - Gemini CLI can be answered only at its terminal.
When you are back: squadbus away --off"""


@click.command()
@click.option("--off", is_flag=True, help="You are back: show the dialogs again, also for prompts that wait now.")
@local
def away(out: Output, off: bool) -> None:
    """Answer agents' permission prompts from afar, also where that hides their own dialog."""
    home = Home()
    home.device  # noqa: B018  It refuses a home that belongs to no squad.
    require_person("say that they are away")
    set_away(home.path, not off)
    out.result({"away": not off}, "You are back. Permission dialogs show at their terminals." if off else _AWAY)
