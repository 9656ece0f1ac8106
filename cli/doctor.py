"""`squadbus doctor`: what is wrong, and how to mend it."""

import shutil
import stat
from collections.abc import AsyncIterator, Iterator
from typing import Literal

import click

from squadbus.adapters.checks import vendor_checks
from squadbus.base.errors import SquadbusError
from squadbus.bus.wire.frames import Model
from squadbus.bus.wire.history import GetIndexHealth
from squadbus.cli.common import connect, local
from squadbus.cli.main import REFUSED
from squadbus.cli.output import Output
from squadbus.hub.folder import HubFolder
from squadbus.hub.run import binaries, processes
from squadbus.hub.service import SERVICES
from squadbus.identity.home import Home
from squadbus.sdk.agent import Agent

_PATIENCE_SECONDS = 3
_LOW_DISK_BYTES = 500 * 1024 * 1024
_SKEW_MS = 30_000


class Finding(Model, frozen=True):
    check: str
    verdict: Literal["ok", "warning", "problem"]
    text: str


@click.command()
@local
async def doctor(out: Output, as_agent: str | None) -> None:
    """Check this home, its hub and its agents' wiring. It exits with 1 if it finds a problem."""
    home = Home()
    findings = [finding async for finding in _examine(home, as_agent)]
    out.table(findings, ("check", "verdict", "finding"), lambda finding: (finding.check, finding.verdict, finding.text))
    if any(finding.verdict == "problem" for finding in findings):
        raise SystemExit(REFUSED)


async def _examine(home: Home, as_agent: str | None) -> AsyncIterator[Finding]:
    folder, step = HubFolder(home.hub), "servers"
    try:
        if not home.has_joined or (folder.exists and folder.settings.redis is None):
            for finding in _servers():
                yield finding
        step = "home"
        yield Finding(step, "ok", f"{home.path} is a device of {home.device.member} in {home.device.squad_name}.")
        yield _key_files(home)
        if folder.exists:
            yield _processes(folder)
            yield _disk(folder)
        step = "hub"
        async with connect(as_agent, patience=_PATIENCE_SECONDS) as agent:
            yield Finding(step, "ok", f"{home.profile.address} takes this device's login.")
            async for finding in _services(agent):
                yield finding
    except SquadbusError as error:
        yield Finding(step, "problem", error.message)
    for check in vendor_checks(home.path):
        yield Finding(check.name, "ok" if check.ok else "problem", check.text)


def _servers() -> Iterator[Finding]:
    for server in (binaries.NATS, binaries.REDIS):
        if program := binaries.find(server):
            yield Finding(server.name, "ok", f"{'.'.join(map(str, binaries.version_of(program)))} at {program}")
        else:
            yield Finding(server.name, "warning", f"There is no {server.requirement}. `squadbus up` will fetch one.")


def _key_files(home: Home) -> Finding:
    for path in (*home.keys.rglob("*.key"), *home.hub.glob("*.key")):
        if stat.S_IMODE(path.stat().st_mode) & 0o077:
            return Finding("keys", "problem", f"Other accounts can read {path}. Run: chmod 600 '{path}'")
    return Finding("keys", "ok", "Only this account can read them.")


def _processes(folder: HubFolder) -> Finding:
    living = processes.living(folder)
    expected = [*(("nats-server", "redis") if folder.settings.redis is None else ()), *SERVICES]
    if not processes.is_running(folder):
        left = " Its runner was killed, and nothing restarts the processes that it left." if living else ""
        return Finding("processes", "problem", f"The hub is not running.{left} Run `squadbus up`.")
    for name in expected:
        if name not in living:
            return Finding(
                "processes", "problem", f"{name} is down, and is being restarted. See {folder.logs}/{name}.log"
            )
        if living[name].status() == "stopped":
            return Finding("processes", "problem", f"{name} is frozen. Run: kill -CONT {living[name].pid}")
    return Finding("processes", "ok", ", ".join(expected))


def _disk(folder: HubFolder) -> Finding:
    free = shutil.disk_usage(folder.path).free
    text = f"{free / 1e9:,.1f} GB free for {folder.path}."
    return (
        Finding("disk", "ok", text)
        if free > _LOW_DISK_BYTES
        else Finding("disk", "problem", f"{text} Free some space.")
    )


async def _services(agent: Agent) -> AsyncIterator[Finding]:
    logs = "On the hub's machine, run `squadbus doctor`, and read hub/logs in its home."
    refused: dict[str, int] = {}
    try:
        health = await agent.health()
    except SquadbusError:
        yield Finding("controller", "problem", f"It does not answer, so only mail works. {logs}")
    else:
        refused |= health.refused_frames
        yield Finding("controller", "ok", f"{health.ledger_records:,} records in the ledger.")
        if health.locks == "down":
            yield Finding("locks", "problem", f"Redis does not answer, so new claims are refused. {logs}")
        if abs(skew := agent.caller.clock_offset) > _SKEW_MS:
            yield Finding(
                "clock", "warning", f"It is {abs(skew) // 1000} s off the hub's. Turn on time synchronisation."
            )
    try:
        index = await agent.do(GetIndexHealth())
    except SquadbusError:
        yield Finding("history", "problem", f"It does not answer. {logs}")
    else:
        refused |= {reason: count + refused.get(reason, 0) for reason, count in index.refused_frames.items()}
        yield Finding("history", "ok", f"{index.records:,} records, {index.frames_behind:,} frames behind.")
    if refused := {reason: count for reason, count in refused.items() if reason != "replayed"}:
        counts = ", ".join(f"{count} {reason}" for reason, count in refused.items())
        yield Finding("frames", "warning", f"The hub has refused frames: {counts}. A client is faulty or hostile.")
    for pause in agent.squad.pauses:
        yield Finding("pause", "warning", f"{pause.by} has paused {pause.scope}. `squadbus resume` lifts it.")
