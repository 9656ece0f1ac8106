"""The process behind one browser tab. Its first line of input says whom to connect as; the rest is the keyboard."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from squadbus.identity.keyfiles import PASSPHRASE_VARIABLE
from squadbus.sdk.agent import Agent, connect
from squadbus.tui.app import watch_squad


class Order(msgspec.Struct, frozen=True):
    agent: str | None
    light: bool
    passphrase: str | None

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Agent]:
        # The variable is set only while the key is opened, so that no child process inherits it.
        if self.passphrase:
            os.environ[PASSPHRASE_VARIABLE] = self.passphrase
        try:
            agent = connect(self.agent, presence=False)
        finally:
            if self.passphrase:
                del os.environ[PASSPHRASE_VARIABLE]
        async with agent:
            yield agent


async def _show(order: Order) -> None:
    async with order.connect() as agent:
        await watch_squad(agent, light=order.light)


if __name__ == "__main__":
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as unbuffered:
        asyncio.run(_show(msgspec.json.decode(unbuffered.readline(), type=Order)))
