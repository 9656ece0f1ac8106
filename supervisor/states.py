"""From what was observed to what state an agent is in. Pure."""

import signal
from typing import Literal

import msgspec

from squadbus.supervisor.screens import QUOTA
from squadbus.vendors.transcripts import Phase

State = Literal[
    "working",
    "in_tool",
    "idle",
    "at_prompt",
    "stalled",
    "out_of_quota",
    "api_failing",
    "over_budget",
    "dead",
    "exited",
    "stopped",
    "unknown",
]
ENDED = ("dead", "exited", "stopped")
# How long each kind of trouble must last before people hear of it. Model calls often fail once and then recover.
PATIENCE_SECONDS = {"dead": 0, "over_budget": 0, "stalled": 0, "at_prompt": 4, "out_of_quota": 20, "api_failing": 20}

TOOL_SECONDS_MAX = 3600
UNSEEN_PROMPT_SECONDS = 6


class Signs(msgspec.Struct, frozen=True):
    quiet: float  # Seconds since the last progress.
    stall_seconds: float
    phase: Phase | None = None
    tool: str | None = None
    tool_process: bool = False
    tool_starts_process: bool = False  # Or finishes at once. Any other may wait quietly, as on a server.
    frozen: bool = False
    paused: bool = False  # On the bus, which may have suspended its processes.
    prompt: str | None = None
    prompts_visible: bool = True  # Whether a prompt, if there were one, would show in `prompt`.
    error: str | None = None
    overspent: str | None = None
    headless: bool = False


class Diagnosis(msgspec.Struct, frozen=True):
    state: State
    detail: str = ""
    quote: str = ""  # From the agent's screen or records. It may hold a secret, so only its own person sees it.


def diagnose(signs: Signs) -> Diagnosis:
    overdue = signs.quiet >= signs.stall_seconds
    if signs.overspent:
        return Diagnosis("over_budget", signs.overspent)
    if signs.paused and (signs.frozen or overdue):
        return Diagnosis("idle", "it is paused")
    if signs.frozen:
        return Diagnosis("stalled", "its process is suspended")
    if signs.prompt:
        return Diagnosis("at_prompt", "it is waiting for a person's answer", signs.prompt)
    if signs.error:
        state: State = "out_of_quota" if QUOTA.search(signs.error) else "api_failing"
        return Diagnosis(state, "its model calls fail", signs.error[:300])
    if signs.phase == "tool":
        return _diagnose_tool(signs)
    if signs.phase == "model":
        return Diagnosis("stalled", f"no progress for {signs.quiet:.0f} s") if overdue else Diagnosis("working")
    if signs.phase == "idle" and signs.headless and overdue and not signs.tool_process:
        return Diagnosis("stalled", f"it finished its turn {signs.quiet:.0f} s ago and has not exited")
    if signs.phase == "idle":
        return Diagnosis("idle")
    return Diagnosis("unknown", "it has written no record of a turn")


def _diagnose_tool(signs: Signs) -> Diagnosis:
    tool = signs.tool or "a tool"
    unstarted = signs.tool_starts_process and not signs.tool_process
    if unstarted and not signs.prompts_visible and signs.quiet >= UNSEEN_PROMPT_SECONDS:
        return Diagnosis("at_prompt", f"probably: it asked for {tool}, which has not started")
    accounted_for = signs.tool_process or (signs.prompts_visible and not unstarted)
    if signs.quiet >= max(signs.stall_seconds, TOOL_SECONDS_MAX if accounted_for else 0):
        return Diagnosis("stalled", f"{tool} has given no result for {signs.quiet:.0f} s")
    return Diagnosis("in_tool", tool)


def diagnose_end(status: int | None, phase: Phase | None, *, launched: bool, stopped: bool) -> Diagnosis:
    """Only a launched process leaves an exit status. Any other has died if it vanished in the middle of a turn."""
    if stopped:
        return Diagnosis("stopped")
    if status == 0 or (not launched and phase in (None, "idle")):
        return Diagnosis("exited")
    if status is None:
        return Diagnosis("dead", "its process is gone" + ("" if launched else ", in the middle of a turn"))
    killer = next((each.name for each in signal.Signals if each == status - 128), None)
    return Diagnosis("dead", f"killed by {killer}" if killer else f"exit status {status}")
