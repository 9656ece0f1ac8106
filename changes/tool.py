"""An MCP server with one tool, `attest`. Only a reviewer that is given it pays for it or can use it."""

from collections.abc import Callable
from typing import Literal

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from squadbus.base.errors import Refused, SquadbusError
from squadbus.changes.landing import Repository
from squadbus.changes.reviews import ChangeControl, describe
from squadbus.sdk.agent import Agent


def build_server(connect: Callable[[], Agent], repository: Repository) -> MCPServer:
    server = MCPServer("squadbus-review", log_level="WARNING")

    @server.tool(structured_output=False)
    async def attest(commit: str, role: str, verdict: Literal["approve", "reject"], summary: str) -> str:
        """Sign your review of one commit. Give the full id of the commit that you read, not a branch name."""
        try:
            agent = connect()
            if agent.session.me.agent is None:
                raise Refused("not_an_agent", "A tool never signs as a person. Start this server with --as AGENT.")
            async with agent:
                return describe(await ChangeControl(agent, repository).attest(commit, role, verdict, summary=summary))
        except SquadbusError as error:
            raise ToolError(str(error)) from None

    return server
