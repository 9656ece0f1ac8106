"""Names, and how a name as typed finds the person or agent that it means."""

import re
from collections.abc import Collection, Container
from typing import NamedTuple

from squadbus.base.errors import Refused

HUB = "hub"
NAME_PATTERN = r"[a-z0-9][a-z0-9_-]{0,47}"
_NAME = re.compile(NAME_PATTERN)


def clean_name(typed: str, what: str = "name") -> str:
    """Names go into subjects and file names, so only a small alphabet is allowed."""
    name = typed.strip().lower()
    if not _NAME.fullmatch(name):
        raise Refused(
            "bad_name",
            f"{typed[:60]!r} is not a valid {what}. Use up to 48 letters (a-z), digits, '-' or '_', "
            "starting with a letter or digit.",
        )
    return name


def member_name(typed: str) -> str:
    name = clean_name(typed, "member name")
    if name == HUB:
        raise Refused("bad_name", "'hub' is the name of the squad's own services. Choose another member name.")
    return name


def name_from(text: str, fallback: str) -> str:
    """The nearest valid name to free text, such as a login or a folder name."""
    return re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-_")[:48] or fallback


def channel_name(typed: str) -> str:
    return clean_name(typed.strip().removeprefix("#"), "channel name")


def member_of(address: str) -> str:
    """`alice/coder` belongs to `alice`, and `bob/coder@beta` to `bob@beta`."""
    local, at, squad = address.partition("@")
    return local.partition("/")[0] + at + squad


class Address(NamedTuple):
    """An address as typed. A bare word may be an agent or a member, so it has no `member` yet."""

    member: str | None
    name: str
    squad: str | None

    @classmethod
    def parse(cls, typed: str) -> "Address":
        local, at, squad = typed.partition("@")
        member, slash, name = local.rpartition("/")
        return cls(
            clean_name(member, "member name") if slash else None,
            clean_name(name),
            clean_name(squad, "squad name") if at else None,
        )


def resolve(address: Address, *, asker: str, members: Container[str], holders: Collection[str]) -> str:
    """The full name meant by `address`, where `holders` are the members that have an agent of that name.

    A bare word is the asker's own agent, else a member, else the only agent of that name.
    """
    name = address.name
    member = address.member or asker
    if member in holders:
        return f"{member}/{name}"
    if address.member is None and name in members:
        return name
    candidates = sorted(f"{holder}/{name}" for holder in holders)
    if address.member is None and len(candidates) == 1:
        return candidates[0]
    if address.member is None and candidates:
        raise Refused("ambiguous_recipient", f"Several agents are called {name}. Name one: {', '.join(candidates)}.")
    typed = f"{address.member}/{name}" if address.member else name
    hint = f"Did you mean {', '.join(candidates)}?" if candidates else "`squadbus who` lists the squad."
    raise Refused("unknown_recipient", f"Nobody is called {typed}. {hint}")
