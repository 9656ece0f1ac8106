"""`squadbus mcp`. It lists its tools at once, and reaches the hub meanwhile."""

import asyncio
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from squadbus.adapters.tools.definitions import ToolResult
from squadbus.adapters.tools.stdio import serve_stdio
from squadbus.base.errors import Unreachable
from squadbus.base.quick_start import import_nats_core
from squadbus.cli import common
from squadbus.cli.output import Output

if TYPE_CHECKING:
    from squadbus.adapters.tools.toolbox import Toolbox

_PATIENCE_SECONDS, _RETRY_SECONDS, _SENDERS_SECONDS = 15, 1, 2
_HUB_AWAY = "The squad's hub does not answer, so nothing was done. Go on with other work, and call again later."


@click.command()
@click.option("--capability", "capabilities", multiple=True, help="Something that this agent can do. Repeatable.")
@common.local
async def mcp(_: Output, capabilities: tuple[str, ...], as_agent: str | None) -> None:
    """Serve the squad's tools over stdio to any MCP client, as the agent that --as names."""
    if as_agent is None:
        raise click.UsageError("Name the agent, as in `squadbus mcp --as researcher`.")
    opened: asyncio.Future[Toolbox] = asyncio.Future()

    async def call(_meta: dict[str, Any], tool: str, arguments: dict[str, Any]) -> ToolResult:
        await asyncio.wait([opened], timeout=_PATIENCE_SECONDS)
        return await opened.result().call(tool, arguments) if opened.done() else ToolResult(_HUB_AWAY, is_error=True)

    serving = asyncio.create_task(serve_stdio(call))
    connecting = asyncio.create_task(_stay_connected(as_agent, capabilities, opened))
    await asyncio.wait([serving, connecting], return_when=asyncio.FIRST_COMPLETED)
    connecting.cancel()
    with suppress(asyncio.CancelledError):
        await connecting  # A refusal, such as of a second server with this name, ends the command.


async def _stay_connected(name: str, capabilities: tuple[str, ...], opened: "asyncio.Future[Toolbox]") -> None:
    await asyncio.to_thread(import_nats_core)
    toolbox = await asyncio.to_thread(import_module, "squadbus.adapters.tools.toolbox")
    while not opened.done():
        with suppress(Unreachable):
            agent = common.connect(name, presence=True, capabilities=capabilities or None, vendor="mcp", wakeable=False)
            async with agent, toolbox.Toolbox(agent, folder=Path.cwd()) as tools:
                opened.set_result(tools)
                shown = None
                while True:
                    if shown != (shown := tools.sender_filter.presence_fields()):
                        agent.report(extra=shown)
                    await asyncio.sleep(_SENDERS_SECONDS)
        await asyncio.sleep(_RETRY_SECONDS)
