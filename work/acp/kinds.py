"""Which agent to start, as people write it."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from squadbus.identity.names import name_from
from squadbus.vendors.acp import ACP, Profile

_AGENT = re.compile(r"(?P<vendor>[^/=]+)(?:/(?P<model>[^=]+))?(?:=(?P<count>[0-9]{1,4}))?")


class AgentKind(NamedTuple):
    vendor: str
    model: str | None
    profile: Profile

    @property
    def not_installed(self) -> str:
        advice = f"Install it with `{self.profile.install}`." if self.profile.install else "Check the command."
        return f"{self.vendor} needs {self.profile.command[0]}, which is not on PATH. {advice}"


def parse_agent(text: str) -> list[AgentKind]:
    """One for each worker that `VENDOR[/MODEL][=COUNT]` asks for."""
    match = _AGENT.fullmatch(text.strip())
    if match is None or int(match["count"] or 1) < 1:
        raise ValueError(f"{text!r} is not VENDOR[/MODEL][=COUNT], such as claude=2 or codex/gpt-5")
    vendor = match["vendor"].strip().lower()
    if vendor not in ACP:
        raise ValueError(
            f"there is no vendor {vendor!r}; use one of {', '.join(ACP)}, or --acp with any agent's command"
        )
    return [AgentKind(vendor, match["model"], ACP[vendor])] * int(match["count"] or 1)


def parse_command(text: str) -> AgentKind:
    """Any other agent. Its vendor is named after its program, or after the NAME of `NAME: COMMAND`."""
    name, command = match.groups() if (match := re.fullmatch(r"\s*([\w-]+):\s(.*)", text, re.S)) else (None, text)
    words = shlex.split(command)
    if not words:
        raise ValueError("an agent's command cannot be empty")
    return AgentKind(name_from(name or Path(words[0]).stem, "acp")[:16], None, Profile(tuple(words)))
