"""Turns evidence as a person gives it into what the hub takes."""

import asyncio
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from squadbus.base.errors import Refused
from squadbus.bus.wire.frames import Attachment
from squadbus.control.core.rules.evidence import HASHES, split_citation
from squadbus.sdk.client import Client
from squadbus.sdk.repositories import git

Citable = str | tuple[str, Attachment]  # "KIND:REF", or a kind and what `attach` returned


async def cite(
    agent: Client, given: Iterable[Citable], folder: str | os.PathLike[str], options: dict[str, Any]
) -> tuple[tuple[str, ...], dict[str, Any]]:
    """Returns the citations, and `options` with the files that they name attached."""
    citations, files = [], list(options.get("attachments") or ())
    for item in [given] if isinstance(given, str) else given:
        kind, reference = split_citation(item) if isinstance(item, str) else item
        if isinstance(reference, str):
            reference = await _resolve(agent, kind, reference, Path(folder))
        if isinstance(reference, Attachment):
            files.append(reference)
        citations.append(f"{kind}:{reference.sha256 if isinstance(reference, Attachment) else reference}")
    return tuple(citations), options | {"attachments": files}


async def _resolve(agent: Client, kind: str, reference: str, folder: Path) -> str | Attachment:
    if kind in HASHES and HASHES[kind].fullmatch(reference):
        return reference
    if kind == "commit":
        if commit := await git(folder, "rev-parse", "--verify", "--end-of-options", f"{reference}^{{commit}}"):
            return commit
        raise Refused("bad_evidence", f"{reference[:80]!r} is not a commit in {folder.resolve()}.")
    if kind == "file":
        return await asyncio.to_thread(_sha256, folder / reference)
    return await agent.attach(folder / reference)


def _sha256(path: Path) -> str:
    if not path.is_file() or not os.access(path, os.R_OK):
        raise Refused("bad_evidence", f"{path} is not a file that can be read.")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
