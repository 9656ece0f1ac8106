"""The local end of an attachment: reading a file to send it, and saving one under a name that is only a name."""

import asyncio
import io
import itertools
import mimetypes
import os
import re
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import msgspec

from squadbus.base.errors import Refused
from squadbus.base.text import UNSAFE_CHARACTER
from squadbus.bus import files
from squadbus.bus.session import Session
from squadbus.bus.wire.frames import Attachment

Attachable = Attachment | str | os.PathLike[str]
Attachables = Attachable | Iterable[Attachable]

MAX_ATTACHMENTS = 100
_NAME_BYTES = 200  # leaves room for a number within any file system's limit
_UNKNOWN_TYPE = "application/octet-stream"


async def attach(
    session: Session, source: str | os.PathLike[str] | bytes, name: str | None, media_type: str | None
) -> Attachment:
    if name is None:
        if isinstance(source, bytes):
            raise Refused("invalid", "Give these bytes a name, as in attach(data, name='log.txt').")
        name = os.fsencode(Path(source).name).decode(errors="replace")
    with io.BytesIO(source) if isinstance(source, bytes) else _open(Path(source)) as file:
        media_type = media_type or _media_type(name)
        _check_labels(name, media_type)
        return await files.upload(session, file.read, name, media_type)


async def attach_all(session: Session, given: Attachables) -> tuple[Attachment, ...]:
    """Uploads the paths among these, and none of them unless all can be read."""
    sources = [given] if isinstance(given, Attachment | str | os.PathLike) else list(given)
    if len(sources) > MAX_ATTACHMENTS:
        raise Refused("too_large", f"At most {MAX_ATTACHMENTS} files go with one message. Send an archive of them.")
    for source in sources:
        if not isinstance(source, Attachment | str | os.PathLike):
            raise Refused("invalid", "An attachment is a path, or what `attach` returns. Pass bytes to `attach`.")
        if not isinstance(source, Attachment):
            _open(Path(source)).close()
    return tuple([one if isinstance(one, Attachment) else await attach(session, one, None, None) for one in sources])


async def save(session: Session, attachment: Attachment, folder: Path) -> Path:
    """The file appears only once it is whole and checked, and never in place of another."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".squadbus-") as drafts:
        draft = Path(drafts, "draft")
        draft.touch(0o600)
        with draft.open("wb") as file:
            async for chunk in files.download(session, attachment):
                await asyncio.to_thread(file.write, chunk)
        return draft.replace(_reserve(folder / safe_name(attachment.name)))


def safe_name(name: str) -> str:
    """One visible file in the chosen folder: no path, no dotfile, nothing that a shell takes for an option."""
    name = re.sub(r"[/\\\t\n]", "_", UNSAFE_CHARACTER.sub("_", name))
    name = re.sub(r"\A[\s.~-]", "_", name) or "_"
    suffix = Path(name).suffix[:20]
    stem = name.removesuffix(suffix).encode()[: _NAME_BYTES - len(suffix.encode())]
    return stem.decode(errors="ignore") + suffix


def _reserve(wanted: Path) -> Path:
    path = wanted
    for number in itertools.count(2):
        try:
            path.touch(0o600, exist_ok=False)
            break
        except FileExistsError:
            path = wanted.with_name(f"{wanted.stem}-{number}{wanted.suffix}")
    return path


def _open(path: Path) -> BinaryIO:
    try:
        facts = path.stat()
        if not stat.S_ISREG(facts.st_mode):
            raise Refused("bad_file", f"{path} is not a regular file. Put it in one, such as an archive.")
        files.check_size(str(path), facts.st_size)
        return path.open("rb")
    except OSError as error:
        raise Refused("bad_file", f"{path} cannot be attached: {error.strerror}.") from None


def _media_type(name: str) -> str:
    media_type, compression = mimetypes.guess_type(f"/{name}")
    return media_type if media_type and not compression else _UNKNOWN_TYPE


def _check_labels(name: str, media_type: str) -> None:
    """Before the upload, which would otherwise be wasted."""
    try:
        labels = {"name": name, "media_type": media_type, "size": 0, "sha256": "-", "location": "-", "key": "-"}
        msgspec.convert(labels, Attachment)
    except msgspec.ValidationError as error:
        raise Refused("invalid", str(error).replace("$.", "")) from None
