"""The tools as an MCP server, for any transport."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp.server import Server
from mcp.server.context import ServerRequestContext
from mcp.server.stdio import stdio_server

from squadbus.adapters.tools.definitions import INSTRUCTIONS, ToolResult, describe

Context = ServerRequestContext[Any, Any]
Call = Callable[[Context, str, dict[str, Any]], Awaitable[ToolResult]]


def build_server(call: Call) -> Server[Any]:
    """`call` gets each request's context, the tool's name and its arguments."""
    tools = [types.Tool.model_validate(description) for description in describe()]

    async def list_tools(_context: Context, _params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        result = await call(context, params.name, dict(params.arguments or {}))
        # Text alone: given structured content too, some clients show the model only that.
        return types.CallToolResult(content=[types.TextContent(text=result.text)], is_error=result.is_error)

    return Server(
        "squadbus",
        version=version("squadbus"),
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def serve_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())
