"""Which git repository a folder is in. Read from git's own files, since starting git is slow."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def git_folders(folder: Path) -> Iterator[tuple[Path, Path]]:
    """For each repository at or above `folder`, nearest first: the checkout's git folder, and that of all worktrees."""
    for top in ((folder := folder.resolve()), *folder.parents):
        with suppress(OSError, ValueError):
            own = top / ".git"
            if own.is_file():  # a worktree or a submodule
                own = top / own.read_text().removeprefix("gitdir:").strip()
            if (own / "HEAD").is_file():
                pointer = own / "commondir"
                yield own, (own / pointer.read_text().strip() if pointer.exists() else own).resolve()
