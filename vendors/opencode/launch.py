"""Launching opencode."""

import json
from collections.abc import Mapping
from typing import ClassVar

from squadbus.vendors.launch import Launch, Posture, Terms
from squadbus.vendors.wiring import SERVER


def session_title(session: str) -> str:
    """opencode chooses its own ids, so a launch's session is known by its title."""
    return f"squadbus {session}"


class OpencodeLaunch(Launch):
    name = "opencode"
    headless_flags = "run --format json --print-logs --log-level ERROR"
    posture_flags: ClassVar[Mapping[Posture, str]] = {"ask": "", "deny": "", "allow": "--auto"}
    dialog = r"Allow once +Allow always +Reject"
    failure = r'retrying in \d+.*attempt|message="stream error"'

    def own_flags(self, terms: Terms) -> list[str]:
        return [] if terms.in_terminal else ["--title", session_title(terms.session)]

    def prompt_words(self, prompt: str, terms: Terms) -> list[str]:
        return [f"--prompt={prompt}"] if terms.in_terminal else ["--", prompt]

    def variables(self, terms: Terms) -> dict[str, str]:
        variables = {}
        if terms.posture != "allow":  # Left alone, it allows everything.
            variables["OPENCODE_PERMISSION"] = json.dumps(dict.fromkeys(("bash", "edit", "webfetch"), terms.posture))
        if server := terms.server:
            entry = {"type": "local", "command": [server.command, *server.args], "environment": server.env}
            variables["OPENCODE_CONFIG_CONTENT"] = json.dumps({"mcp": {SERVER: entry}})
        return variables


LAUNCH = OpencodeLaunch()
