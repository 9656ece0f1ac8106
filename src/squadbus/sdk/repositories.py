"""Tells which repository a path is in, the same across its clones and worktrees."""

import asyncio
import os
import re
import socket
from pathlib import Path

from squadbus.base.errors import Refused
from squadbus.identity.keys import fingerprint

_REMOTE = re.compile(r"(?:\w+://)?(?:[^@/]+@)?([^:/]+)(?::\d+/|[:/])/*(.+?)(?:\.git)?/*")
_SUBMODULE = re.compile(rb"/modules/(?!.*/worktrees/)")
_MOST_REMOTES = 5
_known: dict[Path, tuple[str, ...]] = {}


def checkout_of(path: Path) -> Path | None:
    return next((folder for folder in (path, *path.parents) if (folder / ".git").exists()), None)


def checkouts_around(path: Path) -> list[Path]:
    """The nearest first, and then those of which it is a submodule. A worktree is no part of the folder it lies in."""
    checkouts = []
    while checkout := checkout_of(path):
        checkouts.append(checkout)
        pointer, path = checkout / ".git", checkout.parent
        if path == checkout or not (pointer.is_file() and _SUBMODULE.search(pointer.read_bytes())):
            break
    return checkouts


async def git(folder: Path, *arguments: str) -> str:
    """Its output; empty if it failed."""
    environment = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    pipe, nowhere = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    try:
        process = await asyncio.create_subprocess_exec(
            "git", "-C", folder, *arguments, stdin=nowhere, stdout=pipe, stderr=nowhere, env=environment
        )
    except FileNotFoundError:
        raise Refused("no_git", "This needs git, which is not on PATH. Install it.") from None
    output, _ = await process.communicate()
    return "" if process.returncode else os.fsdecode(output).strip()


async def marks_of(checkout: Path) -> tuple[str, ...]:
    """No one mark will do: a shallow clone lacks the first commit, and a fork has another address."""
    if checkout in _known:
        return _known[checkout]
    first_commit, remotes, shared_folder = await asyncio.gather(
        git(checkout, "rev-list", "--max-parents=0", "--first-parent", "HEAD"),
        git(checkout, "config", "--get-regexp", r"^remote\..*\.url$"),
        git(checkout, "rev-parse", "--git-common-dir"),
    )
    addresses = [_address(checkout, line.partition(" ")[2]) for line in remotes.splitlines()[:_MOST_REMOTES]]
    marks = {first_commit, _address(checkout, str(checkout / shared_folder)), *addresses} - {""}
    hashed = tuple(sorted(fingerprint(mark, 16) for mark in marks))
    if first_commit:
        _known[checkout] = hashed
    return hashed


def _address(checkout: Path, url: str) -> str:
    local = url.removeprefix("file://")
    if not local.startswith(("/", ".")) and (remote := _REMOTE.fullmatch(url)):
        return f"{remote[1]}/{remote[2]}".lower()
    return f"{socket.gethostname()}:{(checkout / local).resolve()}".removesuffix("/.git")
