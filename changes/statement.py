"""What an attestation says: an in-toto statement about one commit."""

import hashlib
from pathlib import Path
from typing import Annotated, Final, Literal

import msgspec

from squadbus.base.text import one_line, shorten

STATEMENT_TYPE: Final = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE: Final = "urn:squadbus:attestation:change:v2"
DRIVER = "driver"  # The role of an author.
CI = "ci"
OPERATOR = "operator"
LABEL_PATTERN = r"[^\x00-\x1f\x7f-\x9f]{1,200}"
ROLE_PATTERN = r"[a-z][a-z0-9_-]{0,31}"
SUMMARY_CHARACTERS_MAX = 8000

Label = Annotated[str, msgspec.Meta(pattern=rf"\A{LABEL_PATTERN}\Z")]
CommitId = Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})\Z")]
Sha256 = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
RoleName = Annotated[str, msgspec.Meta(pattern=rf"\A{ROLE_PATTERN}\Z")]
Verdict = Literal["approve", "reject", "pending"]
Independence = Literal["member", "agent"]


class Part(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    pass


class Origin(Part, frozen=True):
    """The model and instructions behind a verdict. Without a launch record they are the signer's own word."""

    source: Literal["launch_record", "self_reported"] = "self_reported"
    model: Label | None = None
    instructions_sha256: Sha256 | None = None
    launch: Label | None = None


class Evidence(Part, frozen=True):
    name: Label
    sha256: Sha256

    @classmethod
    def of(cls, path: Path) -> "Evidence":
        with path.open("rb") as file:
            return cls(shorten(one_line(path.name), 200), hashlib.file_digest(file, "sha256").hexdigest())


class Rejection(Part, frozen=True):
    """Names one earlier rejection."""

    signer: str
    commit: CommitId
    signed_at: float


class Predicate(Part, frozen=True):
    role: RoleName
    verdict: Literal[Verdict, "lift"]
    signer: str
    chain: str  # The signer's certificates, up to the squad's root.
    signed_at: float
    policy_sha256: Sha256
    origin: Origin = Origin()
    evidence: Annotated[tuple[Evidence, ...], msgspec.Meta(max_length=100)] = ()
    check: Label | None = None
    summary: Annotated[str, msgspec.Meta(max_length=SUMMARY_CHARACTERS_MAX)] = ""
    # Version 1 ends here.
    independence: Independence = "member"
    change: str | None = None  # The branch or pull request.
    contents: tuple[Label, ...] = ()  # What the commit holds, which rewriting it does not alter.
    accounts: tuple[Label, ...] = ()  # The signer's own, at the forge.
    merge_when_ready: bool = False
    merges: tuple[CommitId, CommitId] | None = None  # If the gate ran the check on a merge: its base and head.
    lifts: tuple[Rejection, ...] = ()


class Digest(Part, frozen=True):
    git_commit: CommitId


class Subject(Part, frozen=True):
    name: Label
    digest: Digest


class Statement(Part, frozen=True, kw_only=True):
    type: Literal["https://in-toto.io/Statement/v1"] = msgspec.field(name="_type")
    subject: tuple[Subject]
    predicate_type: Literal["urn:squadbus:attestation:change:v1", "urn:squadbus:attestation:change:v2"]
    predicate: Predicate

    @property
    def repository(self) -> str:
        return self.subject[0].name

    @property
    def commit(self) -> str:
        return self.subject[0].digest.git_commit


def state(repository: str, commit: str, predicate: Predicate) -> Statement:
    subject = Subject(repository, Digest(commit))
    return Statement(type=STATEMENT_TYPE, subject=(subject,), predicate_type=PREDICATE_TYPE, predicate=predicate)
