"""`squadbus change`: attest, merge and promote commits."""

import hashlib
import os
import re
from collections.abc import Awaitable, Callable
from functools import wraps
from pathlib import Path
from typing import IO, Any, get_args

import click
import msgspec
import tomlkit

from squadbus.base.errors import Refused
from squadbus.base.text import one_line
from squadbus.changes import attestation, reviews
from squadbus.changes.forge import Forge
from squadbus.changes.git import GitRemote, git, remote_url, text
from squadbus.changes.landing import INTEGRATION, VERIFIED, GateClosed, Repository
from squadbus.changes.policy import GRANTED_ROLES, POLICY_PATH, parse_policy
from squadbus.changes.protect import protect as install_hook
from squadbus.changes.reviews import ChangeControl
from squadbus.changes.statement import CI, Evidence, Origin, Verdict
from squadbus.cli.common import TEXT, connect, connected, local, require_extra
from squadbus.cli.output import Output, clock
from squadbus.identity.home import Home
from squadbus.identity.roots import clean_root
from squadbus.sdk.agent import Agent

Command = Callable[..., Any]
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.group()
def change() -> None:
    """Prove who approved which commit, and merge only that. A CHANGE is a branch, or a pull request's number."""


def _option(name: str, **details: Any) -> Callable[[Command], Command]:
    return click.option(f"--{name}", envvar=f"SQUADBUS_{name.upper()}", show_default=True, show_envvar=True, **details)


def _branches(function: Command) -> Command:
    function = _option("verified", default=VERIFIED, help="The branch that promotion advances.")(function)
    return _option("integration", default=INTEGRATION, help="The branch that changes land on.")(function)


def _place(function: Command) -> Command:
    function = _option("github", metavar="OWNER/NAME", help="Use GitHub's API, with GITHUB_TOKEN.")(_branches(function))
    return _option("remote", default="origin", help="A git remote's name, path or URL.")(function)


def _origin_options(function: Command) -> Command:
    function = click.option("--instructions", type=_FILE, help="What the model was told. Self-reported.")(function)
    return click.option("--model", help="Self-reported. A launch record takes its place.")(function)


def _repository(remote: str, github: str | None, integration: str, verified: str) -> Repository:
    forge = _github(github) if github else GitRemote(remote_url(remote, Path.cwd()), Home().path / "mirrors")
    return Repository(forge, integration, verified)


def _github(repository: str) -> Forge:
    require_extra("github", "githubkit")
    from squadbus.changes.github import GitHub

    if not (token := os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN")):
        raise Refused("no_token", "Set GITHUB_TOKEN to a token of this member's own GitHub account.")
    return GitHub(repository, token.strip(), os.environ.get("GITHUB_API_URL"))


def _controlled(function: Callable[..., Awaitable[None]]) -> Command:
    """For a command that is called with `(control, out, ...)`."""

    @wraps(function)
    async def run(agent: Agent, out: Output, **arguments: Any) -> None:
        place = [arguments.pop(name) for name in ("remote", "github", "integration", "verified")]
        await function(ChangeControl(agent, _repository(*place)), out, **arguments)

    return _place(connected(run))


def _commit(typed: str) -> str:
    """Anything but a full id is looked up in the working copy, which is what its reviewer has read."""
    if re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", full := typed.strip().lower()):
        return full
    found = git(Path.cwd(), "rev-parse", "--verify", "--end-of-options", f"{typed}^{{commit}}", check=False)
    if found.returncode:
        raise Refused("unknown_commit", f"This folder has no commit {typed!r}. Give its full id.")
    return text(found.stdout)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _origin(model: str | None, instructions: Path | None) -> Origin:
    return Origin(model=model or None, instructions_sha256=_digest(instructions) if instructions else None)


def _row(found: attestation.Attestation) -> dict[str, Any]:
    said = msgspec.structs.asdict(found.statement.predicate)
    del said["chain"]
    return {
        "repository": found.statement.repository,
        "commit": found.statement.commit,
        **said,
        "envelope": found.envelope,
    }


@change.command()
@click.argument("repository")
@click.option("--check", "checks", multiple=True, help="A check that must pass. Repeat it for more.")
@local
def init(out: Output, repository: str, checks: tuple[str, ...]) -> None:
    """Write a policy file for this working copy. REPOSITORY is the name that attestations bind."""
    path = Path(text(git(Path.cwd(), "rev-parse", "--show-toplevel").stdout), POLICY_PATH)
    if path.exists():
        raise Refused("policy_exists", f"{path} is already there. Edit it.")
    rules = {"version": 1, "repository": repository, "roles": list(GRANTED_ROLES), "checks": list(checks)}
    content = tomlkit.dumps(rules).encode()
    parse_policy(content, "this working copy")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    out.result({"path": str(path)}, f"Wrote {path}. Commit it, and push it to {VERIFIED} and {INTEGRATION}.")


@change.command()
@click.argument("bare_repository", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--merger", required=True, metavar="ACCOUNT", help="The server's account that the gate pushes as.")
@_branches
@local
def protect(out: Output, bare_repository: Path, merger: str, integration: str, verified: str) -> None:
    """On a plain git server: reject everybody else's pushes to the two branches."""
    hook = install_hook(bare_repository, merger, [integration, verified])
    out.result({"hook": str(hook)}, f"Only {merger} may now move {integration} and {verified}.")


@change.command()
@click.argument("name", metavar="CHANGE")
@_origin_options
@_controlled
async def propose(control: ChangeControl, out: Output, name: str, model: str | None, instructions: Path | None) -> None:
    """Sign the change's head as your own work. Do it again after each push."""
    signed = await control.propose(name, _origin(model, instructions))
    out.result(_row(signed), reviews.describe(signed))


@change.command()
@click.argument("name", metavar="CHANGE")
@click.option("--role", default="reviewer", show_default=True)
@click.option("--to", help="Only this agent may claim the review.")
@_controlled
async def request(control: ChangeControl, out: Output, name: str, role: str, to: str | None) -> None:
    """Offer a review of the change's head as a handoff."""
    offered = await control.request_review(name, role, to=to)
    out.result({"id": offered.id, "state": offered.state}, f"{offered.id} is {offered.state}")


@change.command()
@click.argument("commit")
@click.option("--verdict", required=True, type=click.Choice(get_args(Verdict), case_sensitive=False))
@click.option("--role", help=f"Default: reviewer, or {CI} with --check.")
@click.option("--check", help="Attest the result of this check.")
@click.option("--summary", type=TEXT, default="", help="Why. `-` reads standard input.")
@click.option("--evidence", multiple=True, type=_FILE, help="A file whose digest is signed too.")
@_origin_options
@_controlled
async def attest(control: ChangeControl, out: Output, commit: str, verdict: Verdict, **given: Any) -> None:
    """Sign your verdict on the commit that you examined."""
    signed = await control.attest(
        _commit(commit),
        given["role"] or (CI if given["check"] else "reviewer"),
        verdict,
        check=given["check"],
        summary=given["summary"],
        evidence=[Evidence(path.name, _digest(path)) for path in given["evidence"]],
        origin=_origin(given["model"], given["instructions"]),
    )
    out.result(_row(signed), reviews.describe(signed))


@change.command()
@click.argument("name", metavar="CHANGE")
@click.option("--publish", is_flag=True, help="On GitHub, also set each role's status.")
@_controlled
async def check(control: ChangeControl, out: Output, name: str, publish: bool) -> None:
    """Say whether the gate would merge the change now, or every reason why not."""
    decision = await control.check(name, publish=publish)
    if not decision.allowed:
        raise GateClosed(decision)
    approvals = "".join(f"\n  {role}: {signer}" for role, signer in decision.approvals.items())
    out.result({"commit": decision.commit, "approvals": decision.approvals}, f"{decision.commit} may merge{approvals}")


@change.command()
@click.argument("name", metavar="CHANGE")
@_controlled
async def merge(control: ChangeControl, out: Output, name: str) -> None:
    """Check the change, and merge exactly the head that passed."""
    landed = await control.merge(name)
    out.result(landed, f"Merged {landed.head[:12]} into {landed.branch}, which is now at {landed.commit}")


@change.command()
@_controlled
async def promote(control: ChangeControl, out: Output) -> None:
    """Advance the verified branch to the integration branch's tip, if every required check passed on it."""
    landed = await control.promote()
    when = "already" if landed.previous == landed.commit else "now"
    out.result(landed, f"{landed.branch} is {when} at {landed.commit[:12]}")


@change.command("list")
@click.option("--commit")
@click.option("--agent", "signer", help="An agent, or a member with all its agents.")
@click.option("--model")
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True)
@connected
async def list_(
    agent: Agent, out: Output, commit: str | None, signer: str | None, model: str | None, limit: int
) -> None:
    """List attestations. With --json, each line holds its envelope, for `verify`."""
    address = await agent.full_name(signer) if signer else None
    found = await reviews.attestations(
        agent, commit=commit and _commit(commit), signer=address, model=model, limit=limit
    )

    def cells(row: dict[str, Any]) -> tuple[object, ...]:
        origin, signer = row["origin"], row["signer"] + (" (revoked)" if row["revoked"] else "")
        model = origin.model and origin.model + (" (self-reported)" if origin.source == "self_reported" else "")
        when = clock(int(min(max(row["signed_at"], 0), 2**32) * 1000))
        return when, row["repository"], row["commit"][:12], row["check"] or row["role"], row["verdict"], signer, model

    rows = [_row(each) | {"revoked": reviews.is_revoked(agent, each)} for each in found]
    headings = ("signed", "repository", "commit", "role", "verdict", "signer", "model")
    out.table(rows, headings, cells, "No attestation matches.")


@change.command()
@click.argument("file", type=click.File("r", encoding="utf-8-sig"))
@click.option("--root", help="The squad's root public key. Default: that of this home's squad.")
@local
def verify(out: Output, file: IO[str], root: str | None) -> None:
    """Verify envelopes, or the output of `list --json`, with no hub."""
    try:
        values = msgspec.json.Decoder(dict[str, Any]).decode_lines(file.read())
    except (ValueError, RecursionError) as error:
        raise Refused("malformed", f"{file.name} is not JSON objects in UTF-8: {error}") from None
    if not values:
        raise Refused("malformed", f"{file.name} holds no attestation.")
    key = clean_root(root) if root else Home().profile.root
    for found in [attestation.verify(value.get("envelope", value), key) for value in values]:
        retired_at = found.signer.retired_at
        caveat = f" under a root key that was replaced ({clock(retired_at)})" if retired_at else ""
        out.result(_row(found) | {"retired_at": retired_at}, one_line(reviews.describe(found)) + caveat)
    out.remark("Every signature holds. Roles and revocations cannot be checked offline.")


@change.command()
@_place
@local
def mcp(_: Output, as_agent: str | None, **place: Any) -> None:
    """Serve the `attest` tool to an MCP client over stdio."""
    from squadbus.changes.tool import build_server

    build_server(lambda: connect(as_agent), _repository(**place)).run()
