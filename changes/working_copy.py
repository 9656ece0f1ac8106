"""The folder that a command runs in: where its repository lives, and what its names mean."""

import os
import re
from contextlib import suppress
from pathlib import Path

from squadbus.base.errors import Refused
from squadbus.changes.forge import Forge
from squadbus.changes.git import GitRemote, LocalRepository
from squadbus.changes.policy import POLICY_PATH, parse_policy
from squadbus.changes.processes import git, text
from squadbus.changes.trees import find_commit, is_ancestor

HERE = "."


class WorkingCopy:
    """`remote` is a remote's name, a path or a URL. By default it is `origin`, or the only one, or none."""

    def __init__(self, folder: Path, remote: str | None = None) -> None:
        self.folder, self._remote = folder, remote

    @property
    def top(self) -> Path:
        if not (found := self._ask("rev-parse", "--show-toplevel")):
            raise Refused(
                "not_a_repository", f"{self.folder} is not in a git working copy. Go to one, or pass --remote."
            )
        return Path(found)

    @property
    def remote(self) -> str | None:
        if self._remote:
            return None if self._remote == HERE else self._remote
        names = text(git(self.top, "remote").stdout).split()
        if len(names) > 1 and "origin" not in names:
            raise Refused("unknown_remote", f"Pass --remote with one of {', '.join(names)}, or {HERE} for none.")
        return "origin" if "origin" in names else next(iter(names), None)

    @property
    def url(self) -> str | None:
        if (remote := self.remote) is None:
            return None
        named = self._ask("remote", "get-url", "--", remote)
        if (path := (self.top if named else self.folder) / (named or remote)).exists():
            return str(path.resolve())
        if ":" not in (named or remote):
            raise Refused("unknown_remote", f"{named or remote!r} is not a remote, a path or a URL. Pass --remote.")
        return named or remote

    @property
    def name(self) -> str:
        """OWNER/NAME as the remote's address has it, or else the folder's name."""
        if url := self.url:
            return "/".join(re.split(r"[/:]+", url.rstrip("/").removesuffix(".git").rstrip("/"))[-2:])
        return Path(self._ask("rev-parse", "--path-format=absolute", "--git-common-dir")).parent.name

    @property
    def branch(self) -> str:
        if not (ref := self._ask("symbolic-ref", "--quiet", "HEAD")):
            raise Refused("unknown_branch", "No branch is checked out here. Name one.")
        return ref.removeprefix("refs/heads/")

    @property
    def uses_github(self) -> bool:
        """This copy's policy only says how to reach its own remote. The rules are read from there."""
        with suppress(Refused, OSError):
            return parse_policy((self.top / POLICY_PATH).read_bytes(), "").rules.forge == "github" and bool(self.url)
        return False

    def plain_forge(self, cache: Path) -> Forge:
        return GitRemote(url, cache) if (url := self.url) else LocalRepository(self.top, cache)

    def commit(self, typed: str) -> str:
        """A name is looked up here, since this is what its reviewer has read. An id may be one that is not here."""
        if found := find_commit(self.folder, typed.strip()):
            return found
        if re.fullmatch(r"[0-9a-f]{4,64}", id := typed.strip().lower()):
            return id
        raise Refused("unknown_commit", f"This folder has no commit {typed!r}. Fetch it, or give its id.")

    def branch_named(self, typed: str) -> str | None:
        """The branch that a name such as `fix` or `origin/fix` stands for. `HEAD` is just what is checked out."""
        if typed.strip() in ("HEAD", "@"):
            return None
        ref = self._ask("rev-parse", "--verify", "--quiet", "--symbolic-full-name", "--end-of-options", typed.strip())
        return found[1] if (found := re.fullmatch(r"refs/(?:heads|remotes/[^/]+)/(.+)", ref)) else None

    def head_that_brought(self, commit: str) -> str | None:
        """The reviewed head of the merge commit that brought this one in, as far as this copy has it."""
        merges = ("--merges", "--topo-order", "--reverse", "--parents", "--grep=^Reviewed-head: ")
        for line in self._ask("rev-list", *merges, "--ancestry-path", "--all", f"^{commit}").splitlines():
            _, base, head, *_ = line.split()
            if not is_ancestor(self.folder, commit, base):
                return head
        return None

    def has_unpushed(self, branch: str, head: str) -> bool:
        local = self._ask("rev-parse", "--verify", "--quiet", f"refs/heads/{branch}")
        return bool(local and self._ask("rev-list", "-1", f"{head}..{local}"))

    def push(self, *refspecs: str) -> None:
        if remote := self.remote:
            done = git(self.folder, "push", "--quiet", "--atomic", "--", remote, *refspecs, check=False)
            if done.returncode:
                raise Refused("push_rejected", f"Push it yourself, since this failed: {text(done.stderr)}")

    def _ask(self, *arguments: str) -> str:
        """Empty if git says no."""
        done = git(self.folder, *arguments, check=False)
        return "" if done.returncode else os.fsdecode(done.stdout).strip()
