"""Which of an agent's subagents is calling. They all share the agent's name and its connection."""

from contextvars import ContextVar

SUBAGENT: ContextVar[str | None] = ContextVar("subagent", default=None)  # None is the agent itself
