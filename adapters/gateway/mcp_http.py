"""The squad's MCP tools over streamable HTTP."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple

import mcp_types as types
from mcp.server import Server
from mcp.server.context import ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from starlette.routing import Route, Router

from squadbus.adapters.gateway.auth import CALLER, Authenticator
from squadbus.adapters.gateway.listener import Listener
from squadbus.adapters.gateway.oauth import Provider
from squadbus.adapters.gateway.sessions import IDLE_SECONDS, Sessions
from squadbus.adapters.gateway.token_agent import TokenAgent
from squadbus.adapters.gateway.tokens import Token, Tokens
from squadbus.adapters.tools.definitions import INSTRUCTIONS, TOOLS, SendMail, ToolResult, describe
from squadbus.adapters.tools.toolbox import Toolbox
from squadbus.base.errors import Refused
from squadbus.identity.home import Home

Context = ServerRequestContext[Any, Any]

PATH = "/mcp"
# A hosted agent has no folder here, and a reservation would shut the whole squad out.
NOT_HOSTED = frozenset({"save_files", "files", "reserve", "unreserve"})
_WORK = frozenset(name for name, tool in TOOLS.items() if tool.acts and tool is not SendMail)


class _Caller(NamedTuple):
    token_agent: TokenAgent
    toolbox: Toolbox


@asynccontextmanager
async def serving_mcp(
    home: Home, listener: Listener, idle_seconds: float = IDLE_SECONDS, *, url: str | None = None
) -> AsyncIterator[str]:
    """Gives the endpoint's URL. It keeps no MCP sessions: the token says who calls, also after a restart.

    `url` is where callers reach the listener, if that is not its own address.
    """
    origin = (url or listener.url).rstrip("/").removesuffix(PATH)
    manager = StreamableHTTPSessionManager(_server(), stateless=True)
    sessions = Sessions(Tokens(home.path), partial(_open_caller, home), idle_seconds)
    challenge = f'Bearer resource_metadata="{origin}/.well-known/oauth-protected-resource{PATH}"'
    tools = Authenticator(StreamableHTTPASGIApp(manager), sessions, "mcp", challenge=challenge)
    try:
        oauth = Provider(home.path, home.device.squad_name, origin, PATH).routes()
    except ValueError:
        raise Refused("bad_address", f"Callers cannot be sent to {origin}. Give --url https://HOST.") from None
    app = Router([Route(PATH, tools), Route(f"{PATH}/", tools), *oauth])
    async with aclosing(sessions), manager.run(), listener.serving(app):
        yield origin + PATH


def _server() -> Server[Any]:
    listed = types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in describe(NOT_HOSTED)])

    async def list_tools(_context: Context, _params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        return listed

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        result = await _call(context, params.name, dict(params.arguments or {}))
        return types.CallToolResult(content=[types.TextContent(text=result.text)], is_error=result.is_error)

    return Server(
        "squadbus",
        version=version("squadbus"),
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


@asynccontextmanager
async def _open_caller(home: Home, token: Token) -> AsyncIterator[_Caller]:
    async with TokenAgent(home, token) as token_agent, Toolbox(token_agent, leave_out=NOT_HOSTED) as toolbox:
        yield _Caller(token_agent, toolbox)


async def _call(context: Context, name: str, arguments: dict[str, Any]) -> ToolResult:
    assert context.request is not None
    caller: _Caller = context.request.scope[CALLER]
    try:
        if name in _WORK:
            caller.token_agent.require_running()
    except Refused as refusal:
        return ToolResult(str(refusal), is_error=True)
    return await caller.toolbox.call(name, arguments)
