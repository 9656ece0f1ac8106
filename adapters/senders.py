"""Whose mail and offers reach this device's agents."""

from pathlib import Path
from typing import Literal

import msgspec

from squadbus.base.files import read_json, write_json

Choice = Literal["allowed", "blocked"]
Obstacle = Literal["blocked", "not_agreed"]


class Senders(msgspec.Struct, frozen=True):
    version: Literal[1] = 1
    members: dict[str, Choice] = {}

    def obstacle(self, member: str, *, own_member: str, unprompted: bool) -> Obstacle | None:
        """An agent that runs without permission prompts hears only from members that its person has agreed to."""
        choice = self.members.get(member)
        if member == own_member or choice == "allowed":
            return None
        return "blocked" if choice == "blocked" else "not_agreed" if unprompted else None


def senders_file(home: Path) -> Path:
    return home / "senders.json"


def load_senders(home: Path) -> Senders:
    return read_json(senders_file(home), Senders) if senders_file(home).exists() else Senders()


def choose(home: Path, member: str, choice: Choice | None) -> None:
    members = {name: kept for name, kept in load_senders(home).members.items() if name != member}
    write_json(senders_file(home), Senders(members=members | ({member: choice} if choice else {})))
