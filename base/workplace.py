"""Where a process works: its repository and branch. Read from git's own files, because heartbeats are frequent."""

from contextlib import suppress
from pathlib import Path

from squadbus.base.repository import git_folders


def repository_and_branch(folder: Path) -> tuple[str | None, str | None]:
    with suppress(OSError, ValueError):
        for own, shared in git_folders(folder):
            head = (own / "HEAD").read_text().strip()
            branch = head.removeprefix("ref: refs/heads/") if head.startswith("ref:") else head[:12]
            return (shared.parent.name if shared.name.startswith(".") else shared.name.removesuffix(".git")), branch[
                :300
            ]
    return None, None
