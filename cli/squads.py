"""`squadbus squad`: the squads that this account holds, and which one each repository uses."""

import os
from pathlib import Path

import click
import msgspec

from squadbus.base.errors import Refused
from squadbus.cli.acting import require_person
from squadbus.cli.common import local
from squadbus.cli.output import Output
from squadbus.identity import squads
from squadbus.identity.account import Account, repository_here
from squadbus.identity.home import HOME_VARIABLE, Home


class Row(msgspec.Struct):
    name: str
    member: str | None  # None if its home cannot be read.
    home: str
    in_use: bool
    default: bool
    repositories: list[str]


def _rows() -> list[Row]:
    account, here = Account(), Home().path
    choices = account.choices()
    rows = []
    for name, home in squads.held().items():
        path = str(home.path)
        try:
            member = home.device.member
        except Refused:
            member = None
        used = [key.removesuffix("/.git") for key, chosen in choices.repositories.items() if chosen == path]
        is_default = path == (choices.default or str(account.first_home))
        rows.append(Row(name, member, path, home.path == here, is_default, [key for key in used if Path(key).exists()]))
    return rows


def _row(home: Home) -> Row:
    return next(row for row in _rows() if row.home == str(home.path))


def _mention_variable(out: Output) -> None:
    if path := os.environ.get(HOME_VARIABLE):
        out.remark(f"{HOME_VARIABLE} is set, so this shell uses {path} whatever is chosen.")


def _print_list(out: Output) -> None:
    def cells(row: Row) -> tuple[str, ...]:
        where = [*row.repositories, *(["everywhere else" if row.repositories else "by default"] if row.default else [])]
        return row.name, "here" if row.in_use else "", row.member or "unknown", ", ".join(where), row.home

    empty = "This account holds no squad yet. Start one with `squadbus up`, or run `squadbus join CODE`."
    out.table(_rows(), ("squad", "in use", "you are", "used in", "home"), cells, empty)
    _mention_variable(out)


@click.group(invoke_without_command=True)
@local
def squad(out: Output) -> None:
    """Hold several squads, and choose one for each repository. Alone, it lists them.

    `squadbus join CODE` and `squadbus up --squad NAME` each add a squad.
    """
    if click.get_current_context().invoked_subcommand is None:
        _print_list(out)


@squad.command("list")
@local
def list_(out: Output) -> None:
    """List this account's squads."""
    _print_list(out)


@squad.command()
@click.argument("name")
@click.option("--default", "as_default", is_flag=True, help="Wherever no squad has been chosen.")
@local
def use(out: Output, name: str, as_default: bool) -> None:
    """Use a squad in this repository and all its worktrees."""
    require_person("choose a squad")
    home, around = squads.named(name), repository_here()
    if not around and not as_default:
        raise Refused("no_repository", "This folder is in no git repository. Go to one, or add --default.")
    with Account().choosing() as choices:
        if as_default:
            choices.default = str(home.path)
        else:
            choices.repositories[around[0]] = str(home.path)
    row = _row(home)
    where = "wherever no other is chosen" if as_default else f"in {around[0].removesuffix('/.git')}"
    out.result(row, f"Using {row.name} {where}")
    _mention_variable(out)
    if not as_default:
        _mention_wiring(out, home)


def _mention_wiring(out: Output, home: Home) -> None:
    from squadbus.adapters.wiring.connections import is_connected
    from squadbus.vendors.hooks import HOOKS

    others = [each.path for each in squads.held().values() if each.path != home.path]
    for vendor in HOOKS:
        if any(is_connected(vendor, Path.cwd(), other) for other in others):
            out.remark(f"{vendor} is still connected to another squad here. `squadbus connect {vendor}` moves it.")


@squad.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True))
@local
def add(out: Output, folder: str) -> None:
    """Hold the squad whose home is FOLDER, such as one that you made with SQUADBUS_HOME."""
    require_person("add a squad")
    home = Home(folder)
    member = home.device.member  # Refuses a folder that is no home.
    with Account().choosing() as choices:
        choices.homes = list(dict.fromkeys([*choices.homes, str(home.path)]))
    row = _row(home)
    out.result(row, f"Added {row.name}, where you are {member}. Next: `squadbus squad use {row.name}`")


@squad.command()
@click.argument("name")
@local
def remove(out: Output, name: str) -> None:
    """Forget a squad. Its home stays on disk, and you stay a member."""
    require_person("remove a squad")
    account, home = Account(), squads.named(name)
    if home.path == account.first_home:
        advice = "To be rid of it, stop its hub and move that folder away."
        raise Refused("first_home", f"The squad in {home.path} is always listed. {advice}")
    row = _row(home)
    with account.choosing() as choices:
        choices.homes = [path for path in choices.homes if path != row.home]
        choices.repositories = {key: path for key, path in choices.repositories.items() if path != row.home}
        choices.default = None if choices.default == row.home else choices.default
    out.result(row, f"Removed {row.name}. `squadbus squad add {row.home}` brings it back")
