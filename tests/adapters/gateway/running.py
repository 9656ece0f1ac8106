"""Gateways for tests."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager, suppress

from squadbus.adapters.gateway.tokens import Tokens
from tests.squad import PATIENCE, SQUADBUS, unique


def new_token(member, protocol, **terms):
    name = unique("guest")
    return name, Tokens(member.home).issue(name, protocol, **terms)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@asynccontextmanager
async def command(member, *arguments):
    """Runs a command that lasts. Gives its process and its first line."""
    process = await asyncio.create_subprocess_exec(
        SQUADBUS, *map(str, arguments), "--json", env=member.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    )
    try:
        yield process, json.loads(await asyncio.wait_for(process.stdout.readline(), PATIENCE))
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
