"""Reading and merging commits with no working copy. These write objects, and move no branch."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from squadbus.base.errors import Refused
from squadbus.changes.processes import git, text

GATE_NAME, GATE_EMAIL = "squadbus", "squadbus@localhost"


class MergedTree(msgspec.Struct, frozen=True):
    tree: str
    clean: bool
    conflicts: tuple[str, ...] = ()  # Paths.
    output: str = ""


def merge_trees(folder: Path, base: str, head: str) -> MergedTree:
    done = git(folder, "merge-tree", "--write-tree", "--name-only", "-z", base, head, check=False)
    if not done.stdout:
        raise Refused("merge_impossible", f"{head[:12]} cannot be merged into {base[:12]}: {text(done.stderr)}")
    files, _, messages = done.stdout.partition(b"\0\0")
    tree, *paths = files.rstrip(b"\0").split(b"\0")
    # Each message is preceded by its paths and its kind. Only the message itself ends a line.
    said = [text(field) for field in messages.split(b"\0") if field.startswith(b"CONFLICT") and field.endswith(b"\n")]
    return MergedTree(tree.decode(), done.returncode == 0, tuple(map(os.fsdecode, paths)), "\n".join(said))


def is_ancestor(folder: Path, older: str, newer: str) -> bool:
    return git(folder, "merge-base", "--is-ancestor", older, newer, check=False).returncode == 0


def find_commit(folder: Path, name: str) -> str:
    """Its full id; empty if there is none."""
    found = git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}", check=False)
    return "" if found.returncode else text(found.stdout)


def branch_state(folder: Path, ref: str) -> tuple[str | None, str]:
    """Its tip, and the working copy that has it checked out."""
    found = git(folder, "for-each-ref", "--format=%(refname) %(objectname) %(worktreepath)", ref)
    name, _, rest = text(found.stdout).partition(" ")
    tip, _, checkout = rest.partition(" ")
    return (tip, checkout) if name == ref else (None, "")


def write_commit(folder: Path, tree: str, parents: Sequence[str], message: str, *, author_of: str | None = None) -> str:
    """The gate is the committer. It is the author too, unless the commit takes the author of another."""
    name, email = GATE_NAME, GATE_EMAIL
    if author_of:
        found = git(folder, "rev-list", "-1", "--no-commit-header", "--format=%an%x00%ae", author_of)
        name, _, email = text(found.stdout).partition("\0")
    people = {"GIT_AUTHOR_NAME": name or GATE_NAME, "GIT_AUTHOR_EMAIL": email}
    people |= {"GIT_COMMITTER_NAME": GATE_NAME, "GIT_COMMITTER_EMAIL": GATE_EMAIL}
    arguments = [word for parent in parents for word in ("-p", parent)]
    content = message.replace("\0", "").encode(errors="replace")
    return text(git(folder, "commit-tree", tree, *arguments, input=content, env=people).stdout)


def with_trailers(message: str, trailers: Iterable[tuple[str, str]]) -> str:
    """They form the last paragraph, so nothing in the message can pass for one."""
    return message.strip() + "\n\n" + "".join(f"{name}: {value}\n" for name, value in trailers)


def trailers_of(message: str) -> list[tuple[str, str]]:
    lines = message.strip().rpartition("\n\n")[2].split("\n")
    return [(name, value) for name, _, value in (line.partition(": ") for line in lines)]
