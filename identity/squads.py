"""An account's squads by name. `SQUADBUS_HOME`, where it is set, overrides every choice that is made here."""

import itertools
import os
from contextlib import suppress
from pathlib import Path

from squadbus.base.errors import Refused
from squadbus.identity.account import Account, repository_here
from squadbus.identity.home import HOME_VARIABLE, Home
from squadbus.identity.invites import Invite
from squadbus.identity.names import clean_name


def held() -> dict[str, Home]:
    """Each goes by its squad's name. A later one of the same name gets a number."""
    homes: dict[str, Home] = {}
    for home in map(Home, Account().homes()):
        if home.has_joined:
            name = _squad_name(home)
            names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
            homes[next(free for free in names if free not in homes)] = home
    return homes


def named(name: str) -> Home:
    homes = held()
    if (wanted := name.strip().lower()) not in homes:
        advice = f"It holds {', '.join(homes)}." if homes else "Run `squadbus up` or `squadbus join CODE`."
        raise Refused("unknown_squad", f"This account holds no squad called {name!r}. {advice}")
    return homes[wanted]


def home_to_found(squad: str | None) -> Home:
    """For `up`: the home in use, unless another squad is named. Then that squad's home, which may be new."""
    home = Home()
    if squad is None or os.environ.get(HOME_VARIABLE):
        return home
    squad = clean_name(squad, "squad name")
    if home.has_joined and _squad_name(home) == squad:
        return home
    return held().get(squad) or _vacant(squad)


def home_to_join(code: str) -> Home:
    """For `join`: a home with no squad, or the one that is in the code's squad already."""
    if os.environ.get(HOME_VARIABLE):
        return Home()
    invite = Invite.parse(code)
    for home in held().values():
        with suppress(Refused):
            if home.profile.root == invite.root:
                return home
    return _vacant("joined")


def keep(home: Home) -> str | None:
    """Adds a home to the account, and gives it this repository if that has none. Returns any advice for a person."""
    if os.environ.get(HOME_VARIABLE):
        return None
    with Account().choosing() as choices:
        choices.homes = list(dict.fromkeys([*choices.homes, str(home.path)]))
        around = repository_here()
        if around and choices.repositories.keys().isdisjoint(around):
            choices.repositories[around[0]] = str(home.path)
    names = {each.path: name for name, each in held().items()}
    if len(names) < 2 or home.path not in names:
        return None
    if Home().path == home.path:
        return f"Commands here use {names[home.path]}. `squadbus squad` lists your squads."
    return f"Commands here still use another squad. In a repository, `squadbus squad use {names[home.path]}` switches."


def _squad_name(home: Home) -> str:
    try:
        return home.device.squad_name
    except Refused:
        return home.path.name  # One damaged home must not hide the others.


def _vacant(name: str) -> Home:
    """The same one each time until it is taken, so that a start or a join that was cut short can be repeated."""
    account = Account()
    further = (account.folder / "homes" / (f"{name}-{n}" if n > 1 else name) for n in itertools.count(1))
    paths: itertools.chain[Path] = itertools.chain([account.first_home], further)
    return next(home for home in map(Home, paths) if not home.has_joined)
