"""What the gate needs from the place where a repository lives."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal, Protocol

import msgspec

from squadbus.base.errors import Refused

CheckState = Literal["success", "pending", "failure"]
USUAL_TRUNKS = ("main", "master")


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


class Commit(msgspec.Struct, frozen=True):
    id: str
    contents: tuple[str, ...]  # Digests of its tree and of its difference from the base.


class Prepared(msgspec.Struct, frozen=True):
    """A commit on this machine, where a check can be run on it."""

    repository: Path
    commit: str


class Forge(Protocol):
    def default_branch(self) -> str | None: ...

    def tip(self, branch: str) -> str:
        """The commit that the branch points to now."""

    def tips(self, base: str, names: Collection[str]) -> dict[str, str]:
        """The base's tip, and those of any of these changes that are cheaper to read together with it."""

    def commit(self, id: str, base_tip: str) -> Commit:
        """The commit with this full or short id, or a refusal."""

    def change(self, name: str, base: str, tips: Mapping[str, str] = {}) -> Change:
        """What is among `tips` is not read again."""

    def open_change(self, name: str, base: str, title: str | None, body: str | None) -> Change:
        """Like `change`, but it opens a pull request for a branch that has none, if the forge has those."""

    def read(self, commit: str, path: str) -> bytes | None: ...

    def accounts(self, role: str) -> tuple[str, ...]:
        """Whom the forge knows us as, in this role or otherwise."""

    def checks(self, commit: str, wanted: Collection[RequiredCheck]) -> list[Check]: ...

    def required_checks(self, branch: str) -> list[RequiredCheck]: ...

    def show_roles(self, commit: str, roles: Mapping[str, tuple[CheckState, str]]) -> None:
        """Display each role's state and its reason on the commit, if the forge has a place for that."""

    def fetch(self, commit: str) -> Prepared: ...

    def prepare(self, change: Change, message: str, squash: bool) -> Prepared:
        """The result of merging, which no branch has yet."""

    def merge(self, change: Change, message: str, squash: bool, prepared: Prepared | None) -> str:
        """Merge exactly `change.head`, or refuse. Returns the new commit."""

    def advance(self, branch: str, old: str, new: str) -> None:
        """Fast-forward the branch from `old` to `new`, or refuse."""


def conflict(name: str, base: str, where: str = "") -> tuple[str, str]:
    return "merge_conflict", f"{name} conflicts with {base}{where}. Merge {base} into it, and propose it again."


def unknown_commit(id: str) -> Refused:
    return Refused("unknown_commit", f"The repository has no commit {id!r}. Push it first, or give more of its id.")


def moved(code: Literal["head_moved", "base_moved"], name: str, checked: str) -> Refused:
    return Refused(code, f"{name} moved away from {checked[:12]} after it was checked. Nothing changed; check again.")


def not_fast_forward(branch: str, new: str) -> Refused:
    return Refused("not_fast_forward", f"{branch} has commits that {new[:12]} lacks. Land them as a change first.")
