"""The facts that the gate judges by, and what it decides."""

from collections.abc import Sequence

import msgspec

from squadbus.changes.forge import Check, CheckState, RequiredCheck
from squadbus.changes.statement import Predicate, Rejection, Statement


class Cause(msgspec.Struct, frozen=True):
    code: str
    message: str


class Signed(msgspec.Struct, frozen=True):
    """A statement whose signature holds, and what is true of its signer now."""

    statement: Statement
    member: str
    roles: frozenset[str]
    revoked: bool = False
    filed: bool = False  # Its signer filed it under this change's name, which has not merged or closed since.

    @property
    def said(self) -> Predicate:
        return self.statement.predicate

    @property
    def commit(self) -> str:
        return self.statement.commit

    @property
    def as_rejection(self) -> Rejection:
        return Rejection(self.said.signer, self.commit, self.said.signed_at)


class Authorship(msgspec.Struct, frozen=True):
    """A signed record, other than a proposal, that shows who wrote one of the commits."""

    address: str
    how: str


class Findings(msgspec.Struct, frozen=True):
    signed: Sequence[Signed] = ()
    unreadable: Sequence[Cause] = ()  # Malformed or wrongly signed records.
    checks: Sequence[Check] = ()
    required_checks: Sequence[RequiredCheck] = ()
    authors: Sequence[Authorship] = ()


class Decision(msgspec.Struct, frozen=True):
    commit: str
    causes: list[Cause]
    approvals: dict[str, str] = {}  # The signer who fills each role.
    roles: dict[str, tuple[CheckState, str]] = {}
    to_run: tuple[str, ...] = ()  # Checks that the gate itself must still run, and see pass.
    rejections: tuple[Signed, ...] = ()  # Those that stand.
    overrides: tuple[str, ...] = ()
    proposals: Sequence[Signed] = ()  # Of any of its heads, oldest first.
    proposal: Signed | None = None  # The newest of this very head.
    authors: frozenset[str] = frozenset()  # Addresses.
    reviewers: frozenset[str] = frozenset()  # Those who have given a verdict on any of its heads.

    @property
    def allowed(self) -> bool:
        return not self.causes
