"""What a repository requires of a change, as written in its policy file."""

import difflib
import hashlib
import re
import tomllib
from collections.abc import Collection, Iterable
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from squadbus.base.errors import Refused
from squadbus.changes.statement import CI, DRIVER, LABEL_PATTERN, OPERATOR, ROLE_PATTERN, Independence
from squadbus.identity.names import member_of

POLICY_PATH = ".squadbus/policy.toml"
POLICY_BYTES_MAX = 64 * 1024
INTEGRATION, VERIFIED = "integration", "main"
MERGER = "merger"
GRANTED_ROLES = ("reviewer", "security")  # `squadbus grant` knows these. Any other role needs holders.
ANYONE = ("*", "*/*")
PROVES = {
    "member": "Another member, whose keys the author cannot read, approved the exact commit.",
    "agent": "Another agent, or the person, approved the exact commit. Agents under one account can read each "
    "other's keys, so this catches mistakes, but not an agent that sets out to cheat.",
}


def _matching(pattern: str, wanted: str, *, lower: bool = False) -> AfterValidator:
    def check(typed: str) -> str:
        if not re.fullmatch(pattern, value := typed.strip().lower() if lower else typed):
            raise ValueError(f"{typed!r} is not {wanted}")
        return value

    return AfterValidator(check)


_one_or_many = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_any_case = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_Label = Annotated[str, _matching(LABEL_PATTERN, "one line of 1 to 200 characters")]
_Branch = Annotated[str, _matching(r"[^\s~^:?*\[\\]{1,200}", "a branch's name")]
_Role = Annotated[str, _matching(ROLE_PATTERN, "a role's name, such as design-review", lower=True)]
_Member = Annotated[str, _matching(r"[\w.-]+", "a member's name", lower=True)]
_Who = Annotated[str, _matching(r"(\*|[\w.-]+)(/(\*|[\w.-]+))?", "like rita, rita/bot, rita/* or *", lower=True)]
_Roles = Annotated[tuple[_Role, ...], Field(max_length=16), _one_or_many]
_People = Annotated[tuple[_Who, ...], _one_or_many]
_Labels = Annotated[tuple[_Label, ...], _one_or_many]


class Rules(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    version: Literal[1]
    repository: _Label
    forge: Annotated[Literal["git", "github"], _any_case] = "git"
    branch: _Branch | None = None
    promote_to: _Branch | None = None
    independence: Annotated[Independence, _any_case] = "member"
    roles: _Roles = GRANTED_ROLES
    release_roles: _Roles = ()
    mergers: _People | None = None
    merge_method: Annotated[Literal["merge", "squash"], _any_case] = "merge"
    checks: _Labels = ()
    check_minutes: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 60
    max_age_hours: Annotated[float, Field(gt=0)] = 168
    up_to_date: bool = False
    holders: dict[_Role, _People] = {}
    commands: dict[_Label, Annotated[str, _matching(r"(?s)\s*[^\s\0][^\0]*", "a command")]] = {}
    accounts: dict[_Member, _Labels] = {}

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        """A rule that nobody can meet would shut the gate, also to the change that mends the policy."""
        if not self.roles:
            raise ValueError("`roles` needs at least one role")
        if self.mergers == ():
            raise ValueError("`mergers` names nobody")
        for key, roles in (("roles", self.roles), ("release_roles", self.release_roles)):
            if len(set(roles)) < len(roles):
                raise ValueError(f"`{key}` names a role twice")
            for role in roles:
                if role in (DRIVER, CI, OPERATOR, MERGER):
                    raise ValueError(f"`{key}` cannot take {role}, which has a meaning of its own")
                if role not in GRANTED_ROLES and not self.holders.get(role) and self.independence == "member":
                    raise ValueError(f'nobody holds the role {role}. Under [holders], add {role} = ["NAME"]')
        if unused := self.holders.keys() - {*self.roles, *self.release_roles, CI}:
            raise ValueError(f"[holders] has {min(unused)}, which is not in `roles` or `release_roles`")
        if unused := self.commands.keys() - set(self.checks):
            raise ValueError(f"[commands] has {min(unused)}, which is not in `checks`")
        if self.promote_to == (self.branch or INTEGRATION):
            raise ValueError("`promote_to` must differ from `branch`")
        if self.release_roles and self.branch and not self.promote_to:
            raise ValueError("`release_roles` needs `promote_to`")
        return self

    def holds(self, address: str, granted: Collection[str], role: str) -> bool:
        """`granted` are the roles of the address's member."""
        if role in granted or _names(self.holders.get(role, ()), address):
            return True
        return self.independence == "agent" and role not in self.holders and OPERATOR in granted

    def may_merge(self, address: str, granted: Collection[str]) -> bool:
        if self.mergers is None:
            return OPERATOR in granted and address == member_of(address)
        return _names(self.mergers, address)

    def takes_part(self, member: str, granted: Collection[str]) -> bool:
        """Whether the member, or any agent of it, may review or merge."""
        listed = [*(self.mergers or ()), *(who for holders in self.holders.values() for who in holders)]
        return bool({OPERATOR, CI, *self.roles} & {*granted}) or any(member_of(who) in (member, "*") for who in listed)

    def party(self, address: str) -> str:
        """Two signers are independent if their parties differ."""
        return member_of(address) if self.independence == "member" else address

    def how_to_hold(self, address: str, role: str) -> str:
        if role in (*GRANTED_ROLES, CI):
            return f"An operator can run `squadbus grant {member_of(address)} {role}`."
        return f"Its holders are under [holders] in {POLICY_PATH}."


class Policy(NamedTuple):
    rules: Rules
    digest: str


def _names(patterns: Iterable[str], address: str) -> bool:
    member, slash, agent = address.partition("/")
    return any(
        pattern in (address, f"{member}{slash}{agent and '*'}", f"*{slash}{agent}", ANYONE[bool(agent)])
        for pattern in patterns
    )


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def queue_policy(repository: str) -> Policy:
    """For a merge queue's branch, which has no policy file: any agent but the author may review."""
    rules = Rules(
        version=1, repository=repository, independence="agent", roles=("reviewer",), holders={"reviewer": ANYONE}
    )
    return Policy(rules, sha256(rules.model_dump_json(exclude_defaults=True).encode()))


def parse_policy(content: bytes | None, branch: str) -> Policy:
    """Read the policy file that `branch` holds. `None` means that it has none."""
    where = f"{POLICY_PATH} on {branch}"
    if content is None:
        raise Refused("policy_missing", f"There is no {where}. Write one with `squadbus change init --commit`.")
    if len(content) > POLICY_BYTES_MAX:
        raise Refused("policy_malformed", f"{where} is larger than {POLICY_BYTES_MAX} bytes.")
    try:
        return Policy(Rules.model_validate(tomllib.loads(content.decode("utf-8-sig"))), sha256(content))
    except UnicodeDecodeError:
        raise Refused("policy_malformed", f"{where} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Refused("policy_malformed", f"{where} cannot be read as TOML: {error}") from None
    except ValidationError as error:
        faults = "; ".join(map(_fault, error.errors()[:5]))
        raise Refused("policy_malformed", f"{where} cannot be read: {faults}") from None


def _fault(error: ErrorDetails) -> str:
    place: list[Any] = [part for part in error["loc"] if isinstance(part, str) and part != "[key]"]
    if error["type"] == "extra_forbidden":
        close = difflib.get_close_matches(place[0].lower(), Rules.model_fields, 1)
        return f"unknown field `{place[0]}`" + (f" (did you mean `{close[0]}`?)" if close else "")
    message = (
        error["msg"].removeprefix("Value error, ").replace("valid tuple", "list").replace("valid dictionary", "table")
    )
    return f"`{'.'.join(place)}`: {message}" if place else message
