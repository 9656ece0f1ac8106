"""What an attestation says: an in-toto statement about one commit."""

from typing import Annotated, Final, Literal

import msgspec

from squadbus.changes.policy import Label

STATEMENT_TYPE: Final = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE: Final = "urn:squadbus:attestation:change:v1"

CommitId = Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})\Z")]
Sha256 = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
RoleName = Annotated[str, msgspec.Meta(pattern=r"\A[a-z][a-z0-9_-]{0,31}\Z")]
Verdict = Literal["approve", "reject", "pending"]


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


class Predicate(Part, frozen=True):
    role: RoleName
    verdict: Verdict
    signer: str
    chain: str  # The signer's certificates, up to the squad's root.
    signed_at: float
    policy_sha256: Sha256
    origin: Origin = Origin()
    evidence: Annotated[tuple[Evidence, ...], msgspec.Meta(max_length=100)] = ()
    check: Label | None = None
    summary: Annotated[str, msgspec.Meta(max_length=8000)] = ""


class Digest(Part, frozen=True):
    git_commit: CommitId


class Subject(Part, frozen=True):
    name: Label
    digest: Digest


class Statement(Part, frozen=True, kw_only=True):
    type: Literal["https://in-toto.io/Statement/v1"] = msgspec.field(name="_type")
    subject: tuple[Subject]
    predicate_type: Literal["urn:squadbus:attestation:change:v1"]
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
