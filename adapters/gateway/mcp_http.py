"""The squad's MCP tools over streamable HTTP."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from starlette.routing import Route, Router

from squadbus.adapters.gateway.auth import SEAT, Authenticator
from squadbus.adapters.gateway.listener import Listener
from squadbus.adapters.gateway.sessions import IDLE_SECONDS, Sessions
from squadbus.adapters.gateway.token_agent import TokenAgent
from squadbus.adapters.gateway.tokens import Token, Tokens
from squadbus.adapters.tools.definitions import TOOLS, SendMail, ToolResult
from squadbus.adapters.tools.server import Context, build_server
from squadbus.adapters.tools.toolbox import Toolbox
from squadbus.base.errors import Refused
from squadbus.identity.home import Home

PATH = "/mcp"
_WORK = frozenset(name for name, tool in TOOLS.items() if tool.acts and tool is not SendMail)


class _Seat(NamedTuple):
    token_agent: TokenAgent
    toolbox: Toolbox


@asynccontextmanager
async def serving_mcp(home: Home, listener: Listener, idle_seconds: float = IDLE_SECONDS) -> AsyncIterator[str]:
    """Gives the endpoint's URL. It keeps no MCP sessions: the token says who calls, also after a restart."""
    manager = StreamableHTTPSessionManager(build_server(_call), stateless=True)
    visits = Sessions(Tokens(home.path), partial(_take_seat, home), idle_seconds)
    app = Authenticator(Router([Route(PATH, StreamableHTTPASGIApp(manager))]), visits, "mcp")
    async with aclosing(visits), manager.run(), listener.serving(app):
        yield listener.url + PATH


@asynccontextmanager
async def _take_seat(home: Home, token: Token) -> AsyncIterator[_Seat]:
    async with TokenAgent(home, token) as token_agent, Toolbox(token_agent) as toolbox:
        yield _Seat(token_agent, toolbox)


async def _call(context: Context, name: str, arguments: dict[str, Any]) -> ToolResult:
    assert context.request is not None
    seat: _Seat = context.request.scope[SEAT]
    try:
        if name in _WORK:
            seat.token_agent.require_running()
    except Refused as refusal:
        return ToolResult(str(refusal), is_error=True)
    return await seat.toolbox.call(name, arguments)
