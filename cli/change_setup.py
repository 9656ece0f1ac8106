"""`squadbus change init`, `protect`, `app` and `mcp`."""

import re
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

import click

from squadbus.base.errors import Refused, SquadbusError
from squadbus.changes.git import GitRemote
from squadbus.changes.landing import Repository
from squadbus.changes.policy import INTEGRATION, POLICY_PATH, VERIFIED, parse_policy
from squadbus.changes.processes import git
from squadbus.changes.protect import protect as install_hook
from squadbus.changes.reviews import ChangeControl
from squadbus.changes.starter_policy import explain, starter_policy
from squadbus.changes.statement import ROLE_PATTERN, Independence
from squadbus.changes.working_copy import WorkingCopy
from squadbus.cli.acting import acting_as, require_person
from squadbus.cli.change_options import (
    FILE,
    Location,
    branch_options,
    hearing,
    location_options,
    origin_of,
    origin_options,
    remote_option,
)
from squadbus.cli.common import connect, local
from squadbus.cli.output import Output
from squadbus.identity.home import Home

_HUB_PATIENCE_SECONDS = 3


@click.command()
@click.argument("repository", required=False)
@click.option("--check", "checks", multiple=True, metavar="NAME[=COMMAND]", help="Must pass. The gate runs a COMMAND.")
@click.option("--independence", type=click.Choice(get_args(Independence)), help="Default: agent, in a squad of one.")
@click.option("--promote/--no-promote", default=None, help=f"Land changes on {INTEGRATION}, and promote them later.")
@click.option("--squash", is_flag=True, help="Land each change as one commit.")
@click.option("--github/--no-github", default=None, help="Use pull requests. Default: if the remote is on github.com.")
@click.option("--commit", is_flag=True, help="Also commit the policy, and push it.")
@remote_option
@local
async def init(
    out: Output, as_agent: str | None, repository: str | None, remote: str | None, commit: bool, **wishes: Any
) -> None:
    """Write a policy that fits this squad. REPOSITORY is the name that attestations bind."""
    here = WorkingCopy(Path.cwd(), remote)
    if (path := here.top / POLICY_PATH).exists():
        raise Refused("policy_exists", f"{path} is already there. Edit it.")
    url, trunk = None, None
    with suppress(Refused):  # The remote may not be made yet.
        url = here.url
        trunk = here.plain_forge(Home().path / "mirrors").default_branch()
    trunk = trunk or here.branch
    if commit and here.branch != trunk:
        raise Refused("wrong_branch", f"The policy belongs on {trunk}. Switch to it first, or leave out --commit.")
    if wishes["github"] is None:
        wishes["github"] = bool(re.search(r"[/@]github\.com[:/]", url or ""))
    if (members := await _members(as_agent)) is None:
        out.remark("No squad answered, so this is the strictest policy. For one that fits, run `squadbus up` first.")
    content = starter_policy(repository or here.name, trunk, members, **wishes)
    rules = parse_policy(content, "this working copy").rules
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    branches = [branch for branch in (rules.promote_to, rules.branch) if branch]
    done = f"Wrote {path}. Commit it, and {'push it to' if url else 'have it on'} {' and '.join(branches)}."
    if commit:
        git(here.top, "add", "--force", POLICY_PATH)
        git(here.top, "commit", "--quiet", "--message", "Add the merge policy", "--", POLICY_PATH)
        here.push(*(f"HEAD:refs/heads/{branch}" for branch in branches))
        if rules.promote_to and not url:
            git(here.top, "fetch", "--quiet", ".", f"HEAD:refs/heads/{rules.branch}")
        done = f"Committed {POLICY_PATH}" + (f", and pushed it to {' and '.join(branches)}." if url else ".")
    out.result({"path": str(path), **rules.model_dump()}, f"{done}\n{explain(rules)}")


async def _members(as_agent: str | None) -> dict[str, Collection[str]] | None:
    try:
        async with connect(as_agent, patience=_HUB_PATIENCE_SECONDS) as agent:
            return {name: member.roles for name, member in agent.squad.members.items()}
    except SquadbusError:
        return None


@click.command()
@click.argument("bare_repository", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--merger", required=True, metavar="ACCOUNT", help="The server's account that the gate pushes as.")
@branch_options
@local
async def protect(
    out: Output, bare_repository: Path, merger: str, integration: str | None, verified: str | None
) -> None:
    """On a plain git server: reject everybody else's pushes to the policy's branches."""
    branches = [integration or INTEGRATION, verified or VERIFIED]
    with suppress(SquadbusError), TemporaryDirectory() as cache:  # It may have no policy yet.
        repository = Repository(GitRemote(str(bare_repository.resolve()), Path(cache)), integration, verified)
        branches = [branch for branch in await repository.branches() if branch]
    hook = install_hook(bare_repository, merger, branches)
    out.result({"hook": str(hook), "branches": branches}, f"Only {merger} may now move {' and '.join(branches)}.")


@click.command()
@click.argument("role")
@click.option("--id", "app_id", help="The App's id, or its client id.")
@click.option("--key", type=FILE, help="The App's private key. It is copied into this device's home.")
@click.option("--remove", is_flag=True)
@local
def app(out: Output, role: str, app_id: str | None, key: Path | None, remove: bool) -> None:
    """On this device, act as a GitHub App in ROLE: driver, merger, or a role of the policy."""
    from squadbus.changes.github_apps import App, set_app

    require_person("change its GitHub Apps")
    if not re.fullmatch(ROLE_PATTERN, role := role.strip().lower()):
        raise click.UsageError(f"{role!r} is not a role's name.")
    if [bool(app_id), bool(key)] != [not remove] * 2:
        raise click.UsageError("Give --id and --key, or else --remove.")
    set_app(Home().path, role, App.of(app_id, key.read_bytes()) if app_id and key else None)
    out.result(
        {"role": role, "app": app_id}, f"{role} acts as " + (f"the App {app_id}." if app_id else "your own login.")
    )


@click.command()
@origin_options
@location_options
@local
def mcp(_: Output, as_agent: str | None, model: str | None, instructions: Path | None, **location: Any) -> None:
    """Serve the `attest` tool to an MCP client over stdio."""
    from squadbus.changes.tool import build_server

    context = click.get_current_context()

    @asynccontextmanager
    async def control(client: str) -> AsyncIterator[ChangeControl]:
        with context.scope(cleanup=False):
            agent = connect(acting_as(as_agent) or client)  # Never the person.
        async with agent:
            yield ChangeControl(agent, Location(**location).repository(), hearing(agent, by_model=True))

    build_server(control, origin_of(model, instructions)).run()
