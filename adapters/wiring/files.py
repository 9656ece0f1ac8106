"""Changing several of a person's settings files, all or none."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from squadbus.base.errors import Refused
from squadbus.base.files import write_private


def replace_all(contents: Mapping[Path, bytes | None]) -> None:
    """A content of None deletes the file."""
    originals: dict[Path, bytes | None] = {}
    try:
        for path in contents:
            # Replacing it would work all the same, but its owner has asked that it stay as it is.
            if path.exists() and not (path.stat().st_mode & 0o200 and os.access(path, os.W_OK)):
                raise PermissionError("it is read-only")
        for path, content in contents.items():
            originals[path] = path.read_bytes() if path.exists() else None
            _replace(path, content)
    except BaseException as error:
        for changed, original in originals.items():
            with suppress(OSError):
                _replace(changed, original)
        if isinstance(error, OSError):
            cause = error.strerror or error
            advice = "Make it writable, and run this again."
            raise Refused("bad_settings", f"Nothing was changed, because of {path}: {cause}. {advice}") from None
        raise


def _replace(path: Path, content: bytes | None) -> None:
    if content is None:
        return path.unlink(missing_ok=True)
    real = path.resolve()
    mode = real.stat().st_mode if real.exists() else 0o600
    write_private(real, content)
    return real.chmod(mode)
