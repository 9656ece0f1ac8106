"""The squad's MCP tools over streamable HTTP."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from starlette.routing import Route, Router

from squadbus.adapters.gateway.door import SEAT, Door
from squadbus.adapters.gateway.guest import Guest
from squadbus.adapters.gateway.listener import Listener
from squadbus.adapters.gateway.tokens import Token, Tokens
from squadbus.adapters.gateway.visits import IDLE_SECONDS, Visits
from squadbus.adapters.tools.definitions import TOOLS, SendMail, ToolResult
from squadbus.adapters.tools.server import Context, build_server
from squadbus.adapters.tools.toolbox import Toolbox
from squadbus.identity.errors import Refused
from squadbus.identity.home import Home

PATH = "/mcp"
_WORK = frozenset(name for name, tool in TOOLS.items() if tool.acts and tool is not SendMail)


class _Seat(NamedTuple):
    guest: Guest
    toolbox: Toolbox


@asynccontextmanager
async def serving_mcp(home: Home, listener: Listener, idle_seconds: float = IDLE_SECONDS) -> AsyncIterator[str]:
    """Gives the endpoint's URL. It keeps no MCP sessions: the token says who calls, also after a restart."""
    manager = StreamableHTTPSessionManager(build_server(_call), stateless=True)
    visits = Visits(Tokens(home.path), partial(_take_seat, home), idle_seconds)
    app = Door(Router([Route(PATH, StreamableHTTPASGIApp(manager))]), visits, "mcp")
    async with aclosing(visits), manager.run(), listener.serving(app):
        yield listener.url + PATH


@asynccontextmanager
async def _take_seat(home: Home, token: Token) -> AsyncIterator[_Seat]:
    async with Guest(home, token) as guest, Toolbox(guest) as toolbox:
        yield _Seat(guest, toolbox)


async def _call(context: Context, name: str, arguments: dict[str, Any]) -> ToolResult:
    assert context.request is not None
    seat: _Seat = context.request.scope[SEAT]
    try:
        if name in _WORK:
            seat.guest.require_running()
    except Refused as refusal:
        return ToolResult(str(refusal), is_error=True)
    return await seat.toolbox.call(name, arguments)
