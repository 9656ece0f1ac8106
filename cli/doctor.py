"""`squadbus doctor`: what is wrong, and how to mend it."""

import shutil
import stat
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Literal

import click

from squadbus.adapters.checks import vendor_checks
from squadbus.base.errors import SquadbusError
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire.frames import Model, Trust, now_ms
from squadbus.bus.wire.history import GetIndexHealth
from squadbus.cli.common import connect, local
from squadbus.cli.main import REFUSED
from squadbus.cli.output import Output, clock
from squadbus.control.deadlines import describe_jump
from squadbus.hub import SERVICES
from squadbus.hub.folder import HubFolder
from squadbus.hub.integrity.nodes import node_faults
from squadbus.hub.integrity.scan import describe, find_losses
from squadbus.hub.run import binaries, processes
from squadbus.identity.home import Home
from squadbus.sdk.agent import Agent

_PATIENCE_SECONDS = 3
_LOW_DISK_BYTES = 500 * 1024 * 1024
_SKEW_MS = 30_000
_RECENT_MS = 86_400_000
_MANY_REFUSALS = 1000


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
            if folder.exists:
                async for finding in _streams(folder, agent):
                    yield finding
            async for finding in _services(agent, has_read_streams=folder.exists):
                yield finding
    except SquadbusError as error:
        yield Finding(step, "problem", error.message)
    for check in vendor_checks(home.path):
        yield Finding(check.name, check.level, check.text)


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


async def _streams(folder: HubFolder, agent: Agent) -> AsyncIterator[Finding]:
    async with Connection(folder.endpoint()) as connection:
        findings = await find_losses(connection, Trust(folder.settings.root))
        yield _losses([describe(loss, agent.squad.members) for loss in findings.losses])
        if connection.clustered:
            faults = " ".join(await node_faults(folder, connection))
            yield Finding("nodes", "problem" if faults else "ok", faults or "All answer, and hold as many frames.")


def _losses(lost: Sequence[str]) -> Finding:
    if not lost:
        return Finding("streams", "ok", "Every stored frame was read back.")
    advice = (
        "Check that disk. There, `squadbus down` and then `squadbus repair` say exactly what is lost, and carry on."
    )
    return Finding("streams", "problem", f"The hub has lost {' and '.join(lost)}. {advice}")


async def _services(agent: Agent, has_read_streams: bool) -> AsyncIterator[Finding]:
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
        if abs(now_ms() - health.clock_jumped_at) < _RECENT_MS:
            yield Finding(
                "hub clock", "warning", f"{describe_jump(health.clock_jumped_by)} at {clock(health.clock_jumped_at)}."
            )
        for caller in (caller for caller in health.refused_callers if caller.count > _MANY_REFUSALS):
            yield Finding(
                "refusals", "warning", f"{caller.name} has been refused {caller.count:,} times, last as {caller.code}."
            )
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
        if index.losses and not has_read_streams:
            yield _losses(index.losses)
    if agent.squad.disk_full:
        yield Finding("storage", "problem", "The hub's disk is full. `squadbus storage` shows who stores what.")
    for refusal in agent.squad.over_budget.values():
        yield Finding("storage", "warning", refusal)
    if refused := {reason: count for reason, count in refused.items() if reason != "replayed"}:
        counts = ", ".join(f"{count} {reason}" for reason, count in refused.items())
        yield Finding("frames", "warning", f"The hub has refused frames: {counts}. A client is faulty or hostile.")
    for pause in agent.squad.pauses:
        yield Finding("pause", "warning", f"{pause.by} has paused {pause.scope}. `squadbus resume` lifts it.")
