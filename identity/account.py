"""The homes that one account holds, one for each of its squads, and which of them each repository uses.

The choices are kept with the account and not in the repositories, so that no clone or branch can bring one.
"""

import hashlib
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec

from squadbus.base.files import locked, private_folder, read_json, write_json
from squadbus.base.repository import git_folders


class Choices(msgspec.Struct):
    version: Literal[1] = 1
    homes: list[str] = []
    default: str | None = None
    repositories: dict[str, str] = {}  # The git folder that a repository's worktrees share -> its home.


def repository_here() -> list[str]:
    """The repositories around the working directory, nearest first."""
    try:
        return [str(shared) for _, shared in git_folders(Path.cwd())]
    except FileNotFoundError:
        return []  # The working directory has been deleted.


class Account:
    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        """Given another process's environment, the account as that process finds it."""
        self.first_home = _data_folder(environment) / "squadbus"
        self.folder = self.first_home.with_name("squadbus-squads")
        self._file, self._with_agents = self.folder / "choices.json", self.folder / "homes-with-agents"

    def choices(self) -> Choices:
        return read_json(self._file, Choices) if self._file.exists() else Choices()

    @contextmanager
    def choosing(self) -> Iterator[Choices]:
        with locked(self.folder / "lock"):
            yield (choices := self.choices())
            write_json(self._file, choices)

    def homes(self) -> list[Path]:
        return list(dict.fromkeys([self.first_home, *map(Path, self.choices().homes)]))

    def home_here(self) -> Path:
        choices = self.choices()
        around = repository_here() if choices.repositories else []
        chosen = next((choices.repositories[key] for key in around if key in choices.repositories), choices.default)
        return Path(chosen) if chosen else self.first_home

    def note_agents_in(self, home: Path) -> None:
        """So that a command knows those agents for what they are, whichever home it is pointed at."""
        with suppress(OSError):
            for link in private_folder(self._with_agents).iterdir():
                if not link.exists():
                    link.unlink(missing_ok=True)
            (self._with_agents / hashlib.sha256(bytes(home)).hexdigest()[:16]).symlink_to(home)

    def homes_with_agents(self) -> list[Path]:
        try:
            return [self.first_home, *(link.readlink() for link in self._with_agents.iterdir() if link.exists())]
        except OSError:
            return [self.first_home]


def _data_folder(environment: Mapping[str, str] | None) -> Path:
    if environment is None:
        import platformdirs

        return platformdirs.user_data_path()
    usual = "Library/Application Support" if sys.platform == "darwin" else ".local/share"
    return Path(environment.get("XDG_DATA_HOME") or Path(environment.get("HOME") or os.devnull, usual))
