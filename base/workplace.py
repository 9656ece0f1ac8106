"""Where a process works: its repository and branch. Read from git's own files, because heartbeats are frequent."""

from contextlib import suppress
from pathlib import Path


def repository_and_branch(folder: Path) -> tuple[str | None, str | None]:
    with suppress(OSError, ValueError):
        for parent in (folder.absolute(), *folder.absolute().parents):
            git = common = parent / ".git"
            if git.is_file():  # a worktree or a submodule
                git = parent / git.read_text().removeprefix("gitdir:").strip()
                common = git.parent.parent if git.parent.name == "worktrees" else common
            if (git / "HEAD").is_file():
                head = (git / "HEAD").read_text().strip()
                branch = head.removeprefix("ref: refs/heads/") if head.startswith("ref:") else head[:12]
                return common.resolve().parent.name, branch[:300]
    return None, None
