"""The part of the disk that the tools may touch.

They run without a permission prompt, so they must be no way to read keys or other projects, nor to plant a file
that some program would obey.
"""

import re
import stat
from pathlib import Path

from squadbus.base.errors import Refused

RECEIVED = ".squadbus-files"
_KEY_NAME = re.compile(r"id_(rsa|dsa|ecdsa|ed25519)\w*|.*\.(pem|key|p12|pfx|jks|keystore|ppk|kdbx|creds)", re.I)
_KEY_TEXT = re.compile(rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY")
_SEARCHED_BYTES = 64 * 1024
_READ_BY_OTHERS = stat.S_IRGRP | stat.S_IROTH


class Workspace:
    def __init__(self, folder: Path | None, squadbus_home: Path) -> None:
        self.folder = folder
        self._squadbus_home = squadbus_home.resolve()

    def require_folder(self) -> Path:
        if self.folder is None:
            raise Refused("no_folder", "You have no folder on this machine, so name no file or path.")
        return self.folder.resolve()

    def shareable(self, typed: str) -> Path:
        """The file that a model names, if it may leave this machine."""
        folder = self._project_folder()
        try:
            path = (folder / typed).resolve()
            objection = self._objection(folder, path)
        except (OSError, ValueError, RuntimeError) as error:  # The last is a loop of links.
            objection = f"it cannot be read ({getattr(error, 'strerror', error)})"
        if objection:
            raise Refused("bad_file", f"{typed[:200]!r} was not sent: {objection}. Name a visible file under {folder}.")
        return path

    def received_folder(self) -> Path:
        """Hidden and ignored by git, so that no test runner collects a peer's file and no commit takes it in."""
        received = self._project_folder() / RECEIVED
        if received.is_symlink():
            raise Refused("bad_file", f"{received} is a link, so nothing is saved there. Tell your person.")
        if not received.exists():
            received.mkdir()
            (received / ".gitignore").write_text("*\n")
        return received

    def _project_folder(self) -> Path:
        folder = self.require_folder()
        if Path.home().resolve().is_relative_to(folder):
            raise Refused("no_folder", f"You were started in {folder}, which is no project's folder, so name no file.")
        return folder

    def _objection(self, folder: Path, path: Path) -> str | None:
        if not path.is_relative_to(folder):
            return "it is outside your folder"
        if any(part.startswith(".") for part in path.relative_to(folder).parts):
            return "it is hidden"
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            return "it is not a regular file"
        if path.is_relative_to(self._squadbus_home) or _KEY_NAME.fullmatch(path.name) or _holds_key(path):
            return "it looks like a key file"
        if folder.stat().st_mode & _READ_BY_OTHERS and not mode & _READ_BY_OTHERS:
            return "only its owner may read it, as with a key file"
        return None


def _holds_key(path: Path) -> bool:
    with path.open("rb") as file:
        return _KEY_TEXT.search(file.read(_SEARCHED_BYTES)) is not None
