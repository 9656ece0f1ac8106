"""Where this device sends notifications, and what each place has been told."""

from pathlib import Path
from typing import Literal

import msgspec

from squadbus.base.daemons import notifier
from squadbus.base.files import read_json, write_json
from squadbus.identity.keys import fingerprint


class Target(msgspec.Struct, frozen=True):
    url: str  # often holds a secret
    shown_url: str  # without it
    service: str
    with_text: bool = False

    @property
    def id(self) -> str:
        return fingerprint(self.url, 6)


class _Targets(msgspec.Struct):
    targets: list[Target]
    version: Literal[1] = 1


class Told(msgspec.Struct):
    needs: dict[str, float] = {}  # by id, when each was sent
    failure: str | None = None  # of the latest try
    version: Literal[1] = 1


class Store:
    def __init__(self, home: Path) -> None:
        self._folder = notifier(home).folder
        self._file = self._folder / "targets.json"

    def targets(self) -> list[Target]:
        return read_json(self._file, _Targets).targets if self._file.exists() else []

    def save_targets(self, targets: list[Target]) -> None:
        for file in set(self._folder.glob("told-*.json")) - set(map(self._told_file, targets)):
            file.unlink()
        if targets:
            write_json(self._file, _Targets(targets))
        else:
            self._file.unlink(missing_ok=True)

    def told(self, target: Target) -> Told:
        return read_json(file, Told) if (file := self._told_file(target)).exists() else Told()

    def save_told(self, target: Target, told: Told) -> None:
        write_json(self._told_file(target), told)

    def _told_file(self, target: Target) -> Path:
        return self._folder / f"told-{target.id}.json"
