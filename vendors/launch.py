"""The contract of a vendor's `launch` part: how to write its command line, and how to recognise it and its screens."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import ClassVar, Literal, NamedTuple

from squadbus.vendors.catalog import VENDORS, Parts

Posture = Literal["ask", "deny", "allow"]  # What happens to an action that needs permission.

# Commands that serve or administer, and are not themselves an agent at work.
_HELPER_COMMANDS = frozenset(
    {"daemon", "gateway", "mcp", "login", "auth", "agents", "attach", "doctor", "install", "update", "upgrade"}
    | {"--version", "--help"}
)
_SCRIPT_RUNNERS = ("node", "nodejs", "bun")


class Server(NamedTuple):
    """The MCP server with the squad's tools, which are to need no permission."""

    command: str
    args: Sequence[str]
    env: Mapping[str, str]


class Terms(NamedTuple):
    model: str
    posture: Posture
    in_terminal: bool
    session: str  # A new UUID, for a vendor that lets us name or mark the session.
    prompt: str | None = None
    extra: Sequence[str] = ()  # The person's own arguments.
    cap_usd: float | None = None  # Only for a vendor that `holds_cap`.
    server: Server | None = None  # For this launch alone, with no change to the person's settings.


class Launch:
    name: ClassVar[str]
    headless_flags: ClassVar[str]
    posture_flags: ClassVar[Mapping[Posture, str]]
    helper_commands: ClassVar[frozenset[str]] = frozenset()
    takes_server: ClassVar[bool] = True  # Whether one launch can be given an MCP server.
    holds_cap: ClassVar[bool] = False  # Whether, headless, it can stop itself at a sum in dollars.
    dialog: ClassVar[str]  # A pattern for a line of its screen that waits for a person's choice.
    failure: ClassVar[str]  # One for a line of its screen or standard error that tells of a failed model call.

    def command_line(self, terms: Terms) -> list[str]:
        mode = [] if terms.in_terminal else self.headless_flags.split()
        flags = [*mode, f"--model={terms.model}", *self.posture_flags[terms.posture].split(), *self.own_flags(terms)]
        prompt = self.prompt_words(terms.prompt, terms) if terms.prompt else []
        return [VENDORS[self.name].program, *flags, *terms.extra, *prompt]

    def own_flags(self, terms: Terms) -> list[str]:
        return []

    def prompt_words(self, prompt: str, terms: Terms) -> list[str]:
        return ["--", prompt]

    def variables(self, terms: Terms) -> dict[str, str]:
        """What to add to the environment."""
        return {}

    def is_program(self, program: PurePath) -> bool:
        return program.name.lstrip(".").removesuffix(".js").removesuffix(".exe") == VENDORS[self.name].program

    def is_shared_daemon(self, argv: Sequence[str]) -> bool:
        """Whether this is a process that runs the tools of all of the vendor's terminals."""
        return False


def numbered_choice(marker: str) -> str:
    """A pattern for the selected line of a numbered dialog. Talk of a dialog has no marker."""
    choices = "Yes|No|Allow|Trust|Don't trust|Review hooks|Continue|Quit|Sign in|Log ?in|Update now"
    return rf"^[ │]*[{marker}>] *\d\. +({choices})\b"


LAUNCH = Parts[Launch]("launch")


def recognise(argv: Sequence[str]) -> str | None:
    """The vendor whose agent this command line runs, if any."""
    if argv and PurePath(argv[0]).name in _SCRIPT_RUNNERS:
        script = next((index for index, word in enumerate(argv) if index and not word.startswith("-")), len(argv))
        argv = argv[script:]
    if not argv or _HELPER_COMMANDS.intersection(argv[1:2]):
        return None
    program = PurePath(argv[0])
    launch = next((launch for launch in LAUNCH.values() if launch.is_program(program)), None)
    return launch.name if launch and launch.helper_commands.isdisjoint(argv[1:2]) else None


def daemon_vendor(argv: Sequence[str]) -> str | None:
    return next((name for name, launch in LAUNCH.items() if launch.is_shared_daemon(argv)), None)
