"""What squadbus must know to drive a vendor's agent over the Agent Client Protocol."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from squadbus.vendors.catalog import Parts
from squadbus.vendors.wiring import SERVER

TOOL_SERVER = SERVER

# How it counts tokens: for each turn, for its whole process, for the last model call only, or on message chunks.
Metering = Literal["turn", "cumulative", "last_call", "chunks"]


class Extras(NamedTuple):
    arguments: Sequence[str] = ()
    environment: Mapping[str, str] = {}


class Profile(NamedTuple):
    command: tuple[str, ...]
    install: str = ""  # the command that installs it
    login: str = ""  # the command that logs in
    announces_login: bool = False  # It starts a session when logged out too, and tells only in a notification.
    asking_mode: str | None = None  # the mode in which it asks before it acts
    environment: Mapping[str, str] = {}
    metering: Metering = "turn"
    resumes_cost: bool = False  # A loaded session's cost goes on from where it was, and it does not say from what.
    command_in_title: bool = False  # Most let the model write a shell call's title.
    kinds: Mapping[str, str] = {}  # of the tools that it calls "other", by the name that begins their title
    notice_words: str | None = None  # a pattern for its own notices, which it mixes with the model's words
    error_words: str | None = None  # a pattern for a model's error that it passes off as an answer
    # For one that drops the MCP servers of `session/new`. It gets the server's command, and a private folder.
    add_tools: Callable[[Sequence[str], Path], Extras] | None = None


ACP = Parts[Profile]("acp")
