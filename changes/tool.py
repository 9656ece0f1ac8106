"""An MCP server with one tool, `attest`. Only a reviewer that is given it pays for it or can use it."""

import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Literal

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from squadbus.base.errors import Refused, SquadbusError
from squadbus.changes.policy import sha256
from squadbus.changes.requests import open_requests
from squadbus.changes.reviews import ChangeControl, narrate
from squadbus.changes.statement import Evidence, Origin

# Given the name to use if nothing else says which agent this is.
Connect = Callable[[str], AbstractAsyncContextManager[ChangeControl]]


def build_server(connect: Connect, origin: Origin) -> MCPServer:
    """What `origin` leaves open comes from the roster, the call and the request for the review."""
    server = MCPServer("squadbus-review", log_level="WARNING")

    @server.tool(title="Sign a review", structured_output=False)
    async def attest(
        commit: str,
        verdict: Literal["approve", "reject"],
        summary: str,
        context: Context[Any, Any],
        role: str | None = None,
        model: str | None = None,
        evidence: tuple[str, ...] = (),
    ) -> str:
        """Sign your review of one commit, and tell its author. `commit` is the id of the commit that you read, not a
        branch. `model` is your own model's name. `evidence` are paths of files, such as test logs, to sign digests of.
        """
        try:
            files = [_evidence(path) for path in evidence]
            async with connect(_client_name(context)) as control:
                own = await _origin(control, origin, commit.strip().lower(), model)
                return narrate(await control.attest(commit, role, verdict, summary=summary, evidence=files, origin=own))
        except SquadbusError as error:
            raise ToolError(str(error)) from None

    return server


def _client_name(context: Context[Any, Any]) -> str:
    """Such as `codex` for `codex-mcp-client`."""
    client = context.session.client_params
    word = re.search(r"[a-z][a-z0-9]{0,30}", client.client_info.name.lower()) if client else None
    return word[0] if word else "reviewer"


def _evidence(typed: str) -> Evidence:
    path = Path(typed).resolve()
    if not path.is_relative_to(Path.cwd()) or not path.is_file():
        raise Refused("no_such_file", f"Evidence must be a file under {Path.cwd()}, and {typed!r} is not.")
    return Evidence.of(path)


async def _origin(control: ChangeControl, given: Origin, commit: str, model: str | None) -> Origin:
    agent = control.agent
    reported = next((each.model for each in await agent.who(agent.name)), None)
    requests = await open_requests(agent, (await control.repository.policy())[1].rules.repository)
    mine = (
        each for each in requests if agent.name in (each.to, each.owner) and str(each.data["head"]).startswith(commit)
    )
    instructions = next((sha256(each.text.encode()) for each in mine), None)
    return Origin(
        model=given.model or reported or model or None, instructions_sha256=given.instructions_sha256 or instructions
    )
