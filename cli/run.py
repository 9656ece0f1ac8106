"""`squadbus run`: the task executor and the browser executor."""

import asyncio
import math
import shutil
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from squadbus.base.errors import Refused, SquadbusError
from squadbus.base.text import one_line, shorten
from squadbus.cli.common import TEXT, connect, connected, local, request_id_option, require_extra
from squadbus.cli.output import Output, indented
from squadbus.executor.browser.job import ASK_SECONDS, FormJob, Report
from squadbus.executor.browser.requests import Origin
from squadbus.executor.browser.site_steps import editing_steps, load_steps
from squadbus.executor.task.dispatcher import Result, replay_run, run_task
from squadbus.executor.task.local_agents import DEFAULT_USD, LocalAgents
from squadbus.executor.task.machine import Task
from squadbus.executor.task.tools import Registry, load_registry
from squadbus.identity.home import Home
from squadbus.sdk.agent import Agent
from squadbus.sdk.claims import Claim
from squadbus.work.acp.kinds import parse_agent, parse_command

T = TypeVar("T")
_RETRY_SECONDS = 2

_tools_option = click.option(
    "--tools",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A Python file that defines `tools = Registry()`.",
)
_agent_option = click.option(
    "--agent",
    "vendors",
    multiple=True,
    metavar="VENDOR[/MODEL]",
    help="Start this agent here, for the roles named VENDOR.",
)
_acp_option = click.option(
    "--acp", "commands", multiple=True, metavar="'NAME: COMMAND'", help="The same for any other ACP agent."
)
_budget_option = click.option(
    "--budget",
    type=click.FloatRange(0, min_open=True),
    default=DEFAULT_USD,
    show_default=True,
    metavar="USD",
    help="What those agents may spend on one run.",
)


@click.group()
def run() -> None:
    """Run a bounded task, or fill a web form."""


@run.command("task")
@click.argument("text", type=TEXT)
@click.option("--planner", required=True, metavar="AGENT")
@click.option("--worker", "workers", required=True, multiple=True, metavar="AGENT", help="Repeat to give a choice.")
@click.option("--critic", required=True, metavar="AGENT")
@click.option("--retries", type=click.IntRange(0, 3), default=1, show_default=True, help="For each role's bad answers.")
@click.option("--answer-seconds", type=click.FloatRange(0, 600, min_open=True), default=120, show_default=True)
@click.option("--lease", type=float, default=60, show_default=True, help="Seconds until a dead executor is noticed.")
@_tools_option
@_agent_option
@_acp_option
@_budget_option
@request_id_option
@local
async def _task(
    out: Output,
    as_agent: str | None,
    tools: Path | None,
    lease: float,
    request_id: str | None,
    vendors: tuple[str, ...],
    commands: tuple[str, ...],
    budget: float,
    **terms: Any,
) -> None:
    """Take one task through a planner, a worker, at most one tool, and a critic."""
    registry, task = _registry(tools), _convert(terms, Task, "This is no task")
    here = _local_agents(vendors, commands, budget)
    async with connect(as_agent or "executor", presence=True) as agent:
        for name in (task.planner, *task.workers, task.critic):
            if name not in here:
                await agent.session.directory.find(name, agent.session.me.member)
        title = shorten(one_line(task.text), 100)
        offered = await agent.offer(title, data=task, to=agent.name, lease=lease, request_id=request_id)
        out.remark(f"Running as {offered.id}")
        await _run_claimed(agent, out, await agent.claim(offered.id), registry, here)


@run.command("serve")
@click.argument("id", required=False)
@_tools_option
@_agent_option
@_acp_option
@_budget_option
@local
async def _serve(out: Output, as_agent: str | None, id: str | None, tools: Path | None, **agents: Any) -> None:
    """Run or resume the task ID. Without an id, run each that is offered or dispatched to this agent."""
    registry, here = _registry(tools), _local_agents(**agents)
    async with connect(as_agent or "executor", presence=True) as agent:
        await _work(agent, out, id, lambda claim: _run_claimed(agent, out, claim, registry, here))


@run.command("replay")
@click.argument("id")
@connected
async def _replay(agent: Agent, out: Output, id: str) -> None:
    """Show a run's trace, and the result that it gives. Nothing is run."""
    trace, result = await replay_run(agent, id)
    lines = [shorten(msgspec.json.encode(entry).decode(), 200) for entry in trace]
    out.result({"id": id, "trace": trace} | msgspec.structs.asdict(result), "\n".join([*lines, _describe(id, result)]))


@run.command("browser")
@click.argument("id", required=False)
@click.option("--allow", required=True, multiple=True, metavar="ORIGIN", help="Such as https://forms.example.com.")
@click.option(
    "--chromium", metavar="PATH", help="The browser (default: SQUADBUS_CHROMIUM, or the one that is installed)."
)
@click.option(
    "--ask-seconds",
    type=click.FloatRange(0, 604_800),
    default=ASK_SECONDS,
    show_default=True,
    help="How long to wait for a person to allow a step. With 0, the job is blocked at once.",
)
@local
async def _browser(
    out: Output, as_agent: str | None, id: str | None, allow: tuple[str, ...], chromium: str | None, ask_seconds: float
) -> None:
    """Fill the form of handoff ID. Without an id, fill each that is offered or dispatched to this agent."""
    require_extra("browser", "playwright")
    from squadbus.executor.browser.worker import BrowserWorker

    async def fill(claim: Claim) -> None:
        if (report := await worker.work(claim)) is None or report.cause:
            raise await _blocked(agent, claim)
        lines = [f"{claim.id} is {report.outcome}", *(indented(f"{one.label}: {one.value}") for one in report.values)]
        lines += [f"stopped: {one.method} {one_line(one.url)} ({one.why})" for one in report.stopped]
        out.result({"id": claim.id} | msgspec.structs.asdict(report), "\n".join(lines))

    agent = connect(as_agent or "browser", presence=True)
    worker = BrowserWorker(agent, allow, chromium, ask_seconds)
    await worker.prove_ready()
    async with agent:
        await _work(agent, out, id, fill)


@run.command("allow")
@click.argument("id")
@connected
async def _allow(agent: Agent, out: Output, id: str) -> None:
    """Allow the request that blocked the form ID as a step for its site, and retry. Run it where the worker runs."""
    if "/" in agent.name:
        raise Refused("not_a_person", "Only a person allows a step. Run this yourself, without --as.")
    blocked = await agent.handoff(id)
    logs = [one.attachment for one in blocked.proof if one.kind == "log" and one.attachment]
    if blocked.state != "blocked" or not logs or not blocked.result.startswith("undeclared_request"):
        raise Refused("wrong_state", f"{blocked.id} is not a form that is blocked by a stopped request.")
    content = b"".join([chunk async for chunk in agent.read_attachment(logs[-1])])
    if (step := msgspec.json.decode(content, type=Report).needed_step) is None:
        raise Refused("wrong_state", f"What blocked {blocked.id} is its declared submission. Change the job.")
    with editing_steps(agent.home.path) as steps:
        steps.add(step)
    await agent.retry(blocked.id)
    allowed = one_line(f"Forms of {step.site} may now send {step} on {step.trigger}.")
    out.result({"id": blocked.id, "step": step}, f"{allowed} {blocked.id} is offered again.")


@run.command("steps")
@click.option("--forget", metavar="ORIGIN", help="Take back each step that was allowed for this site.")
@local
async def _steps(out: Output, forget: str | None) -> None:
    """List the requests that are allowed on this device as steps of a site's forms."""
    home = Home().path
    if forget:
        try:
            site = str(Origin.of(forget))
        except ValueError as error:
            raise click.UsageError(str(error)) from None
        with editing_steps(home) as steps:
            steps -= {step for step in steps if step.site == site}
    lines = [one_line(f"{step.site}: {step} on {step.trigger}") for step in load_steps(home)]
    out.result({"steps": load_steps(home)}, "\n".join(lines) or "No step is allowed.")


@run.command("submit")
@click.argument("id")
@click.option("--to", metavar="AGENT", help="The browser worker (default: the one that filled it).")
@request_id_option
@connected
async def _submit(agent: Agent, out: Output, id: str, to: str | None, request_id: str | None) -> None:
    """Offer the submission of a READY form. The worker fills it again, and an operator must approve the values."""
    ready = await agent.handoff(id)
    if (ready.state, ready.result) != ("done", "READY"):
        raise Refused("wrong_state", f"{ready.id} is not a form that is READY.")
    form = _convert(ready.data, dict[str, Any], f"{ready.id} is no browser job")
    job = _convert(form | {"submit": True}, FormJob, f"{ready.id} cannot be submitted")
    offered = await agent.offer(
        shorten(f"Submit: {ready.title}", 500),
        data=job,
        to=to or ready.last_owner,
        after=(ready.id,),
        attachments=ready.attachments,
        request_id=request_id,
    )
    out.result({"id": offered.id, "state": offered.state}, f"{offered.id} is offered. It will ask for approval.")


async def _work(agent: Agent, out: Output, id: str | None, work: Callable[[Claim], Awaitable[None]]) -> None:
    if id is not None:
        await work(await agent.claim(id))
        return
    out.remark(f"{agent.name} is waiting for work. Ctrl-C stops it.")
    while True:
        claim = await _next_claim(agent)
        try:
            await work(claim)
        except SquadbusError as error:
            if error.code == "browser_unavailable":
                raise
            out.result({"id": claim.id, "code": error.code, "message": error.message}, one_line(str(error)))


async def _next_claim(agent: Agent) -> Claim:
    """A worker outlasts an outage of the hub, and its member's rate limit."""
    while True:
        try:
            return await agent.claim(mine=True, wait=math.inf)
        except SquadbusError as error:
            if isinstance(error, Refused) and error.code != "rate_limit":
                raise
            await asyncio.sleep(_RETRY_SECONDS)


async def _run_claimed(agent: Agent, out: Output, claim: Claim, registry: Registry, here: LocalAgents) -> None:
    if (result := await run_task(agent, claim, registry, here)) is None or result.failure:
        raise await _blocked(agent, claim)
    out.result({"id": claim.id} | msgspec.structs.asdict(result), _describe(claim.id, result))


async def _blocked(agent: Agent, claim: Claim) -> Refused:
    cause, _, detail = (await agent.handoff(claim.id)).result.partition(": ")
    return Refused(cause, f"{claim.id} is BLOCKED: {one_line(detail)}")


def _describe(id: str, result: Result) -> str:
    if result.stage != "END":
        return f"{id} has reached {result.stage}"
    if result.failure:
        return f"{id} failed with {result.failure}: {one_line(result.detail)}"
    lines = [f"{id} is accepted: {one_line(result.detail)}", indented(result.answer or "")]
    if result.tool_result is not None:
        lines.append(f"tool result: {msgspec.json.encode(result.tool_result).decode()}")
    return "\n".join(lines)


def _local_agents(vendors: tuple[str, ...], commands: tuple[str, ...], budget: float) -> LocalAgents:
    try:
        kinds = [*(parse_agent(vendor)[0] for vendor in vendors), *map(parse_command, commands)]
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    for kind in kinds:
        if shutil.which(kind.profile.command[0]) is None:
            raise Refused("not_installed", kind.not_installed)
    return LocalAgents(kinds, budget)


def _registry(source: Path | None) -> Registry:
    try:
        return Registry() if source is None else load_registry(source)
    except Exception as error:  # it is the user's own program, and may raise anything
        raise Refused("bad_tools", f"{source} could not be loaded: {type(error).__name__}: {error}") from None


def _convert(value: object, kind: type[T], complaint: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise Refused("invalid", f"{complaint}: {error}") from None
