"""Launching Gemini CLI."""

from collections.abc import Mapping
from typing import ClassVar

from squadbus.base.errors import Refused
from squadbus.vendors.launch import Launch, Posture, Terms, numbered_choice


class GeminiLaunch(Launch):
    name = "gemini"
    headless_flags = "--output-format stream-json"
    posture_flags: ClassVar[Mapping[Posture, str]] = {
        "ask": "--approval-mode default",
        "deny": "--approval-mode default",
        "allow": "--approval-mode yolo",
    }
    takes_server = False  # It has no flag for one, and reads a further settings file only if root owns it.
    dialog = numbered_choice("●")
    failure = r"attempt \d+ failed|\[API Error:"

    def own_flags(self, terms: Terms) -> list[str]:
        if terms.posture == "deny" and terms.in_terminal:
            advice = "Choose ask, or go headless."
            raise Refused("bad_launch", f"In a terminal, Gemini CLI cannot deny without asking. {advice}")
        return ["--session-id", terms.session]

    def prompt_words(self, prompt: str, terms: Terms) -> list[str]:
        return [f"--prompt-interactive={prompt}" if terms.in_terminal else f"--prompt={prompt}"]


LAUNCH = GeminiLaunch()
