"""`connect`, and the agent that it gives."""

import os
from collections.abc import Iterable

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
    activity: str | None = None,
    vendor: str | None = None,
    model: str | None = None,
    host: str | None = None,
    repository: str | None = None,
    branch: str | None = None,
    wakeable: bool | None = None,
    extra: dict[str, str] | None = None,
) -> Agent:
    """Connects as the agent `name`, which is created on first use; or, without a name, as this home's person.

    `patience` is how many seconds a send or command keeps trying while the hub does not answer. Without `presence`
    it sends no heartbeats. The arguments from `activity` on are those of `Agent.report`.
    """
    agent = Agent(
        Home(home), name, capabilities=capabilities, presence=presence, patience=patience, on_behalf_of=on_behalf_of
    )
    details = {"activity": activity, "vendor": vendor, "model": model, "host": host}
    more = {"repository": repository, "branch": branch, "wakeable": wakeable, "extra": extra}
    agent.heartbeat.describe(**{name: value for name, value in (details | more).items() if value is not None})
    return agent
