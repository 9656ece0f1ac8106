"""What the gate needs from the place where a repository lives."""

from collections.abc import Mapping
from typing import Literal, Protocol

import msgspec

from squadbus.base.errors import Refused

CheckState = Literal["success", "pending", "failure"]


class Change(msgspec.Struct, frozen=True):
    """A branch or pull request as it was at one moment."""

    name: str
    head: str
    base: str
    base_tip: str
    commits: tuple[str, ...]  # Those that the base does not have yet, newest first.
    behind: bool
    obstacle: tuple[str, str] | None = None  # Why the forge could not merge it: a code and a message.
    contents: tuple[str, ...] = ()  # As `Commit` has them, for the head.
    accounts: Mapping[str, str] = {}  # Each account that pushed or wrote a commit, in lower case, and that commit.
    description: str = ""  # The message for a squashed commit.


class Check(msgspec.Struct, frozen=True):
    name: str
    state: CheckState
    app: int | None = None


class RequiredCheck(msgspec.Struct, frozen=True):
    name: str
    app: int | None = None  # When set, only this GitHub App's result counts.


class Forge(Protocol):
    def tip(self, branch: str) -> str:
        """The commit that the branch points to now."""

    def change(self, name: str, base: str) -> Change: ...

    def read(self, commit: str, path: str) -> bytes | None: ...

    def checks(self, commit: str) -> list[Check]: ...

    def required_checks(self, branch: str) -> list[RequiredCheck]: ...

    def show_roles(self, commit: str, roles: Mapping[str, tuple[CheckState, str]]) -> None:
        """Display each role's state and its reason on the commit, if the forge has a place for that."""

    def merge(self, change: Change, message: str) -> str:
        """Merge exactly `change.head`, or refuse. Returns the merge commit."""

    def advance(self, branch: str, old: str, new: str) -> None:
        """Fast-forward the branch from `old` to `new`, or refuse."""


def moved(code: Literal["head_moved", "base_moved"], name: str, checked: str) -> Refused:
    return Refused(code, f"{name} moved away from {checked[:12]} after it was checked. Nothing changed; check again.")


def not_fast_forward(branch: str, new: str) -> Refused:
    return Refused("not_fast_forward", f"{branch} has commits that {new[:12]} lacks. Land them as a change first.")
