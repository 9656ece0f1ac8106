"""The first policy of a repository, made to fit the squad."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import tomlkit

from squadbus.changes.policy import ANYONE, GRANTED_ROLES, INTEGRATION, PROVES, VERIFIED, Rules
from squadbus.changes.statement import Independence

_COMMENTS = {
    "branch": "changes land here",
    "promote_to": "`squadbus change promote` advances this one",
    "independence": 'a reviewer is another "member", or another "agent" or the person',
    "roles": "each needs an approval",
    "mergers": "NAME is a person, and NAME/* any of their agents",
    "merge_method": '"merge" or "squash"',
    "checks": "the gate runs those under [commands], and others report the rest",
}


def starter_policy(
    repository: str,
    trunk: str,
    members: Mapping[str, Collection[str]] | None,
    *,
    checks: Sequence[str],
    independence: Independence | None,
    promote: bool | None,
    squash: bool,
    github: bool,
) -> bytes:
    """`members` has each one's granted roles. If they are unknown, the policy is the strictest."""
    granted = set(GRANTED_ROLES) if members is None else {role for roles in members.values() for role in roles}
    alone = members is not None and len(members) == 1
    careful = "security" in granted and not alone  # A squad that has gone to that trouble wants it used.
    rules: dict[str, Any] = {"version": 1, "repository": repository} | ({"forge": "github"} if github else {})
    promote_to = trunk if promote else VERIFIED if careful and promote is None else None
    rules |= {"branch": INTEGRATION, "promote_to": promote_to} if promote_to else {"branch": trunk}
    rules["independence"] = independence or ("agent" if alone else "member")
    rules["roles"] = list(GRANTED_ROLES) if careful else ["reviewer"]
    if alone and members:
        rules["mergers"] = [who for name in members for who in (name, f"{name}/*")]
    rules["merge_method"] = "squash" if squash else "merge"
    commands = {name.strip(): command.strip() for name, _, command in (check.partition("=") for check in checks)}
    rules["checks"] = list(commands)
    if any(commands.values()):
        rules["commands"] = {name: command for name, command in commands.items() if command}
    if "reviewer" not in granted and not (alone and rules["independence"] == "agent"):
        rules["holders"] = {"reviewer": list(ANYONE)}
    document = tomlkit.document()
    for name, value in rules.items():
        document[name] = tomlkit.item(value).comment(_COMMENTS[name]) if name in _COMMENTS else value
    return tomlkit.dumps(document).encode()


def explain(rules: Rules) -> str:
    lines = [
        f"Changes land on {rules.branch}"
        + (f", which is promoted to {rules.promote_to}." if rules.promote_to else "."),
        f'Each needs an approval as {" and as ".join(rules.roles)}, at the level "{rules.independence}". That proves:',
        f"  {PROVES[rules.independence]}",
        f"It may be merged by {' or '.join(rules.mergers or ['an operator, in person'])}.",
    ]
    for name in rules.checks:
        if name in rules.commands:
            lines.append(f"The gate runs the check {name} on the merged tree: {rules.commands[name]}")
        else:
            lines.append(f"Others report the check {name}. For the gate to run it, give it under [commands].")
    return "\n".join(lines)
