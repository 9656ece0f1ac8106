"""The contract of a vendor's `launch` part: how to write its command line, and how to recognise one."""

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


class Terms(NamedTuple):
    model: str
    posture: Posture
    in_terminal: bool
    session: str  # A new UUID, for a vendor that lets us name or mark the session.
    prompt: str | None = None
    extra: Sequence[str] = ()  # The person's own arguments.
    cap_usd: float | None = None  # For a vendor that can stop itself.


class Launch:
    name: ClassVar[str]
    headless_flags: ClassVar[str]
    posture_flags: ClassVar[Mapping[Posture, str]]
    helper_commands: ClassVar[frozenset[str]] = frozenset()
    session_variables: ClassVar[Sequence[str]] = ()  # In which its tools are told their session's id.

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
        return {}

    def is_program(self, program: PurePath) -> bool:
        return program.name.lstrip(".").removesuffix(".js").removesuffix(".exe") == VENDORS[self.name].program

    def is_shared_daemon(self, argv: Sequence[str]) -> bool:
        """Whether this is a process that runs the tools of all of the vendor's terminals."""
        return False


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
