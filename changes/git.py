"""A plain git remote as a forge."""

import fcntl
from collections.abc import Mapping
from pathlib import Path

from squadbus.base.errors import Refused, Unreachable
from squadbus.changes.forge import Change, Check, CheckState, RequiredCheck, moved, not_fast_forward
from squadbus.changes.policy import POLICY_BYTES_MAX, sha256
from squadbus.changes.processes import git, run_git, text

__all__ = ["GitRemote", "git", "remote_url", "run_git", "text"]


def remote_url(remote: str, folder: Path) -> str:
    """The address behind a remote's name, a path or a URL."""
    named = git(folder, "remote", "get-url", "--", remote, check=False)
    url = text(named.stdout) if named.returncode == 0 else remote
    if (folder / url).exists():
        return str((folder / url).resolve())
    if ":" not in url:
        raise Refused("unknown_remote", f"{url!r} is not a remote of this folder, a path or a URL. Pass --remote.")
    return url


class GitRemote:
    """Works in a private bare mirror, so that no working copy's hooks, grafts or settings sway the gate."""

    def __init__(self, url: str, cache: Path) -> None:
        self._url = url
        self._mirror = cache / sha256(url.encode())[:16]
        self._mirror.mkdir(mode=0o700, parents=True, exist_ok=True)

    def tip(self, branch: str) -> str:
        ref = f"refs/heads/{branch}"
        if git(self._mirror, "check-ref-format", ref, check=False).returncode:
            raise Refused("unknown_branch", f"{branch!r} is not a valid branch name.")
        with (self._mirror / "squadbus.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (self._mirror / "HEAD").exists():
                self._git("init", "--quiet", "--bare", "--template=")
            fetched = git(self._mirror, "fetch", "--no-tags", "--", self._url, f"+{ref}:{self._copy(ref)}", check=False)
            if b"couldn't find remote ref" in fetched.stderr:
                raise Refused("unknown_branch", f"The remote has no branch {branch}. Push it first.")
            if fetched.returncode:
                raise Unreachable("forge_unreachable", f"The remote could not be read: {text(fetched.stderr)}")
            return self._git("rev-parse", self._copy(ref))

    def change(self, name: str, base: str) -> Change:
        base_tip, head = self.tip(base), self.tip(name)
        commits = tuple(self._git("rev-list", f"{base_tip}..{head}").split())
        return Change(name, head, base, base_tip, commits, behind=not self._is_ancestor(base_tip, head))

    def read(self, commit: str, path: str) -> bytes | None:
        entry = self._git("ls-tree", "--long", commit, "--", path).split()
        if not entry or entry[1] != "blob":
            return None
        if int(entry[3]) > POLICY_BYTES_MAX:
            raise Refused("too_large", f"{path} is larger than {POLICY_BYTES_MAX} bytes.")
        return git(self._mirror, "cat-file", "blob", entry[2]).stdout

    def checks(self, commit: str) -> list[Check]:
        return []  # Plain git runs nothing: results come as attestations.

    def required_checks(self, branch: str) -> list[RequiredCheck]:
        return []

    def show_roles(self, commit: str, roles: Mapping[str, tuple[CheckState, str]]) -> None:
        """Plain git has no statuses."""

    def merge(self, change: Change, message: str) -> str:
        merged = git(
            self._mirror, "merge-tree", "--write-tree", "--name-only", change.base_tip, change.head, check=False
        )
        if merged.returncode:
            cause = text(merged.stdout).partition("\n\n")[2] or text(merged.stderr)
            raise Refused("merge_conflict", f"{change.name} does not merge into {change.base}: {cause}")
        commit = self._git(
            *("-c", "user.name=squadbus", "-c", "user.email=squadbus@localhost"),
            *("commit-tree", text(merged.stdout), "-p", change.base_tip, "-p", change.head, "-m", message),
        )
        # Git compares only the refs that a push changes. Moving both branches to the merge commit in one
        # transaction makes the remote itself check, under its own locks, that neither has moved.
        if failure := self._push(commit, {change.base: change.base_tip, change.name: change.head}):
            if self._is_ancestor(commit, base_tip := self.tip(change.base)):
                return commit  # It landed, and only the answer was lost.
            if self.tip(change.name) != change.head:
                raise moved("head_moved", change.name, change.head)
            raise failure if base_tip == change.base_tip else moved("base_moved", change.base, change.base_tip)
        return commit

    def advance(self, branch: str, old: str, new: str) -> None:
        if not self._is_ancestor(old, new):
            raise not_fast_forward(branch, new)
        if (failure := self._push(new, {branch: old})) and (now := self.tip(branch)) != new:
            raise failure if now == old else moved("base_moved", branch, old)

    def _push(self, commit: str, expected: Mapping[str, str]) -> Refused | None:
        leases = [f"--force-with-lease=refs/heads/{branch}:{old}" for branch, old in expected.items()]
        updates = [f"{commit}:refs/heads/{branch}" for branch in expected]
        pushed = git(self._mirror, "push", "--atomic", "--no-verify", *leases, "--", self._url, *updates, check=False)
        if pushed.returncode:
            return Refused("push_rejected", f"The remote rejected the push: {text(pushed.stderr)}")
        return None

    @staticmethod
    def _copy(ref: str) -> str:
        """A flat local name, so that `fix` today and `fix/more` tomorrow do not collide in the mirror."""
        return f"refs/copies/{sha256(ref.encode())}"

    def _is_ancestor(self, older: str, newer: str) -> bool:
        return git(self._mirror, "merge-base", "--is-ancestor", older, newer, check=False).returncode == 0

    def _git(self, *arguments: str) -> str:
        return text(git(self._mirror, *arguments).stdout)
