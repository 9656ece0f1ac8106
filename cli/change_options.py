"""What the `change` commands share: the options that say where a repository lives, and a connection to it."""

import os
from collections.abc import Awaitable, Callable
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec

from squadbus.adapters.senders import load_senders
from squadbus.changes.attestation import Attestation
from squadbus.changes.forge import Forge
from squadbus.changes.landing import Repository
from squadbus.changes.reviews import ChangeControl
from squadbus.changes.statement import Evidence, Origin
from squadbus.changes.working_copy import WorkingCopy
from squadbus.cli.acting import acting_as
from squadbus.cli.common import connected, require_extra
from squadbus.cli.output import Output
from squadbus.identity.home import Home
from squadbus.sdk.agent import Agent

Command = Callable[..., Any]
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


class Location(NamedTuple):
    remote: str | None
    github: str | None
    integration: str | None
    verified: str | None

    @property
    def working_copy(self) -> WorkingCopy:
        return WorkingCopy(Path.cwd(), self.remote)

    def repository(self) -> Repository:
        here = self.working_copy
        github = self.github or (here.name if here.uses_github else None)
        forge = _github(github) if github else here.plain_forge(Home().path / "mirrors")
        return Repository(forge, self.integration, self.verified)


def option(name: str, **details: Any) -> Callable[[Command], Command]:
    return click.option(f"--{name}", envvar=f"SQUADBUS_{name.upper()}", show_envvar=True, **details)


remote_option = option("remote", help="A git remote's name, path or URL, or . for none. Default: origin, or none.")


def branch_options(function: Command) -> Command:
    function = option("verified", help="The branch that promotion advances. Default: the policy's.")(function)
    return option("integration", help="The branch that changes land on. Default: the policy's.")(function)


def location_options(function: Command) -> Command:
    return remote_option(option("github", metavar="OWNER/NAME", help="Use GitHub's API.")(branch_options(function)))


def origin_options(function: Command) -> Command:
    function = click.option("--instructions", type=FILE, help="What the model was told. Self-reported.")(function)
    return click.option("--model", help="Self-reported. A launch record takes its place.")(function)


def origin_of(model: str | None, instructions: Path | None) -> Origin:
    return Origin(model=model or None, instructions_sha256=Evidence.of(instructions).sha256 if instructions else None)


def controlled(function: Callable[..., Awaitable[None]]) -> Command:
    """For a command that is called with `(control, here, out, ...)`."""

    @wraps(function)
    async def run(agent: Agent, out: Output, **arguments: Any) -> None:
        location = Location(*(arguments.pop(name) for name in Location._fields))
        control = ChangeControl(agent, location.repository(), hearing(agent))
        await function(control, location.working_copy, out, **arguments)

    return location_options(connected(run))


def hearing(agent: Agent, *, by_model: bool = False) -> Callable[[str], bool]:
    """Whose words may be printed. Inside an agent, a model reads them."""
    if not by_model and acting_as(None) is None:
        return lambda _: True
    senders, own = load_senders(agent.home.path), agent.session.me.member
    return lambda member: not senders.obstacle(member, own_member=own)


def row_of(found: Attestation) -> dict[str, Any]:
    said = msgspec.structs.asdict(found.statement.predicate)
    del said["chain"]
    subject = {"repository": found.statement.repository, "commit": found.statement.commit}
    return {**subject, **said, "envelope": found.envelope}


def _github(repository: str) -> Forge:
    require_extra("github", "githubkit")
    from squadbus.changes.github import GitHub
    from squadbus.changes.github_apps import load_apps
    from squadbus.changes.github_client import find_token

    api_url = os.environ.get("GITHUB_API_URL")
    return GitHub(repository, find_token(api_url), api_url, apps=load_apps(Home().path))
