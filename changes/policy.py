"""What a repository requires of a change, as written in its policy file."""

import hashlib
import tomllib
from typing import Annotated, Literal

import msgspec

from squadbus.base.errors import Refused

POLICY_PATH = ".squadbus/policy.toml"
POLICY_BYTES_MAX = 64 * 1024
DRIVER = "driver"
CI = "ci"
REVIEWING_ROLES = ("reviewer", "security")

Label = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]{1,200}\Z")]


class Rules(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1]
    repository: Label
    roles: tuple[str, ...] = REVIEWING_ROLES
    checks: tuple[Label, ...] = ()
    max_age_hours: Annotated[float, msgspec.Meta(gt=0)] = 168
    up_to_date: bool = False

    def __post_init__(self) -> None:
        # A role that nobody can be granted would shut the gate, also to the change that mends the policy.
        if not self.roles or not set(self.roles) <= set(REVIEWING_ROLES):
            raise ValueError(f"`roles` takes one or both of {' and '.join(REVIEWING_ROLES)}, not {list(self.roles)}")
        if len(set(self.roles)) < len(self.roles):
            raise ValueError("`roles` names a role twice")


class Policy(msgspec.Struct, frozen=True):
    rules: Rules
    digest: str


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def parse_policy(content: bytes | None, branch: str) -> Policy:
    """Read the policy file that `branch` holds. `None` means that it has none."""
    where = f"{POLICY_PATH} on {branch}"
    if content is None:
        raise Refused("policy_missing", f"There is no {where}. Write one with `squadbus change init` and push it.")
    if len(content) > POLICY_BYTES_MAX:
        raise Refused("policy_malformed", f"{where} is larger than {POLICY_BYTES_MAX} bytes.")
    try:
        return Policy(msgspec.convert(tomllib.loads(content.decode("utf-8-sig")), Rules), sha256(content))
    except UnicodeDecodeError:
        raise Refused("policy_malformed", f"{where} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, RecursionError) as error:
        raise Refused("policy_malformed", f"{where} cannot be read: {error}") from None
