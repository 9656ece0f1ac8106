"""Launching opencode."""

import json
from collections.abc import Mapping
from typing import ClassVar

from squadbus.vendors.launch import Launch, Posture, Terms


def session_title(session: str) -> str:
    """opencode chooses its own ids, so a launch's session is known by its title."""
    return f"squadbus {session}"


class OpencodeLaunch(Launch):
    name = "opencode"
    headless_flags = "run --format json --print-logs --log-level ERROR"
    posture_flags: ClassVar[Mapping[Posture, str]] = {"ask": "", "deny": "", "allow": "--auto"}
    session_variables = ("OPENCODE_SESSION_ID",)

    def own_flags(self, terms: Terms) -> list[str]:
        return [] if terms.in_terminal else ["--title", session_title(terms.session)]

    def prompt_words(self, prompt: str, terms: Terms) -> list[str]:
        return [f"--prompt={prompt}"] if terms.in_terminal else ["--", prompt]

    def variables(self, terms: Terms) -> dict[str, str]:
        """Left alone, it allows everything."""
        rules = dict.fromkeys(("bash", "edit", "webfetch"), terms.posture)
        return {} if terms.posture == "allow" else {"OPENCODE_PERMISSION": json.dumps(rules)}


LAUNCH = OpencodeLaunch()
