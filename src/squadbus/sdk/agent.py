"""`connect`, and the agent that it gives."""

import os
from collections.abc import Iterable
from typing import Any

from squadbus.bus.outbox import PATIENCE_SECONDS
from squadbus.identity.home import Home
from squadbus.sdk.inbox import Reading
from squadbus.sdk.linking import Linking
from squadbus.sdk.people import Governing
from squadbus.sdk.records import Recording
from squadbus.sdk.work import Working


class Agent(Reading, Working, Linking, Governing, Recording):
    """A person or an agent on the bus. Use it in `async with`."""


def connect(
    name: str | None = None,
    *,
    home: str | os.PathLike[str] | None = None,
    capabilities: Iterable[str] | None = None,
    presence: bool = True,
    patience: float = PATIENCE_SECONDS,
    on_behalf_of: str | None = None,
    **details: Any,
) -> Agent:
    """Connects as the agent `name`, which is created on first use; or, without a name, as this home's person.

    `patience` is how many seconds a send or command keeps trying while the hub does not answer. Without `presence`
    it sends no heartbeats. The details are those of `Agent.report`.
    """
    agent = Agent(
        Home(home), name, capabilities=capabilities, presence=presence, patience=patience, on_behalf_of=on_behalf_of
    )
    agent.heartbeat.describe(**details)
    return agent
