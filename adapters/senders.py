"""Whose mail and offers reach this device's agents: their own member's, and those that its person has allowed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec

from squadbus.base.files import locked, read_json, write_json

EVERYONE = "*"  # each member of this squad, but no member of a linked one

Choice = Literal["allowed", "blocked"]
Obstacle = Literal["blocked", "not_agreed"]


class Senders(msgspec.Struct):
    version: Literal[1] = 1
    members: dict[str, Choice] = {}
    ids: dict[str, str] = {}  # who bore each allowed name, so that a later member of that name inherits nothing
    asked: dict[str, str] = {}  # member -> the approval that asks the person about it

    def obstacle(self, member: str, *, own_member: str, member_id: str | None = None) -> Obstacle | None:
        choice = self.members.get(member)
        if member == own_member:
            return None
        if choice == "blocked":
            return "blocked"
        is_allowed = choice == "allowed" and member_id in (None, self.ids.get(member, member_id))
        return None if is_allowed or (self.allows_everyone and "@" not in member) else "not_agreed"

    @property
    def allows_everyone(self) -> bool:
        return self.members.get(EVERYONE) == "allowed"

    def named(self, choice: Choice) -> list[str]:
        return sorted(name for name, chosen in self.members.items() if chosen == choice)


def senders_file(home: Path) -> Path:
    return home / "senders.json"


def load_senders(home: Path) -> Senders:
    return read_json(senders_file(home), Senders) if senders_file(home).exists() else Senders()


@contextmanager
def editing_senders(home: Path) -> Iterator[Senders]:
    with locked(home / "senders.lock"):
        yield (senders := load_senders(home))
        write_json(senders_file(home), senders)


def choose(home: Path, member: str, choice: Choice | None) -> None:
    with editing_senders(home) as senders:
        for remembered in (senders.members, senders.ids, senders.asked):
            remembered.pop(member, None)
        if choice:
            senders.members[member] = choice
