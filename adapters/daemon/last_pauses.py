"""The squad's pauses as last heard, for an agent that starts or resumes while the hub is unreachable."""

from typing import Literal

import msgspec

from squadbus.adapters import hook
from squadbus.base.errors import best_effort
from squadbus.base.files import read_json, write_json
from squadbus.bus.directory import Squad, scopes_of
from squadbus.identity.home import Home


class _Stored(msgspec.Struct):
    version: Literal[1]
    scopes: frozenset[str]


class LastPauses:
    def __init__(self, home: Home) -> None:
        self._home, self._path = home, home.path / hook.FOLDER / "pauses.json"
        self._scopes = read_json(self._path, _Stored).scopes if self._path.exists() else frozenset()

    def note(self, squad: Squad) -> None:
        if (scopes := frozenset(pause.scope for pause in squad.pauses)) != self._scopes:
            self._scopes = scopes
            write_json(self._path, _Stored(1, scopes))

    def cover(self, agent: str) -> bool:
        with best_effort():
            return not self._scopes.isdisjoint(scopes_of(f"{self._home.device.member}/{agent}"))
        return False
