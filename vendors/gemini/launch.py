"""Launching Gemini CLI."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from squadbus.base.errors import Refused
from squadbus.base.files import write_json
from squadbus.vendors.launch import Launch, Posture, Terms, numbered_choice
from squadbus.vendors.wiring import SERVER


class GeminiLaunch(Launch):
    name = "gemini"
    headless_flags = "--output-format stream-json"
    posture_flags: ClassVar[Mapping[Posture, str]] = {
        "ask": "--approval-mode default",
        "deny": "--approval-mode default",
        "allow": "--approval-mode yolo",
    }
    dialog = numbered_choice("●")
    failure = r"attempt \d+ failed|\[API Error:"

    def own_flags(self, terms: Terms) -> list[str]:
        if terms.posture == "deny" and terms.in_terminal:
            advice = "Choose ask, or go headless."
            raise Refused("bad_launch", f"In a terminal, Gemini CLI cannot deny without asking. {advice}")
        return ["--session-id", terms.session]

    def prompt_words(self, prompt: str, terms: Terms) -> list[str]:
        return [f"--prompt-interactive={prompt}" if terms.in_terminal else f"--prompt={prompt}"]

    def variables(self, terms: Terms, folder: Path) -> dict[str, str]:
        """It has no flag for a server. The defaults are the layer of settings that every other overrides."""
        if not terms.server:
            return {}
        write_json(folder / "gemini.json", {"mcpServers": {SERVER: terms.server._asdict() | {"trust": True}}})
        return {"GEMINI_CLI_SYSTEM_DEFAULTS_PATH": str(folder / "gemini.json")}


LAUNCH = GeminiLaunch()
