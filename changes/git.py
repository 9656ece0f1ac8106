"""Plain git as a forge: a remote, or the repository on this machine."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from squadbus.base.errors import Refused
from squadbus.changes.forge import (
    USUAL_TRUNKS,
    Change,
    Check,
    CheckState,
    Commit,
    Prepared,
    RequiredCheck,
    conflict,
    moved,
    not_fast_forward,
    unknown_commit,
)
from squadbus.changes.mirror import Mirror
from squadbus.changes.policy import POLICY_BYTES_MAX
from squadbus.changes.processes import NO_HOOKS, git, text
from squadbus.changes.trees import branch_state, find_commit, is_ancestor, merge_trees

PATHS_NAMED_MAX = 10


class GitRemote:
    def __init__(self, url: str, cache: Path) -> None:
        self._mirror = Mirror(url, cache)

    def default_branch(self) -> str | None:
        listed = text(self._mirror.attempt("ls-remote", "--symref", "--", self._mirror.url, "HEAD").stdout)
        return found[1] if (found := re.match(r"ref: refs/heads/(\S+)", listed)) else None

    def tip(self, branch: str) -> str:
        ref = f"refs/heads/{branch}"
        if self._mirror.attempt("check-ref-format", ref).returncode:
            raise Refused("unknown_branch", f"{branch!r} is not a valid branch name.")
        if (tip := self._mirror.fetch(ref)) is None:
            raise Refused("unknown_branch", self._no_such(branch))
        return tip

    def tips(self, base: str, names: Collection[str]) -> dict[str, str]:
        tips = self._mirror.fetch_branches([base, *names])
        return tips if base in tips else {base: self.tip(base)}

    def commit(self, id: str, base_tip: str) -> Commit:
        if not (full := find_commit(self._mirror.folder, id)):
            self._mirror.fetch_all()
            if not (full := find_commit(self._mirror.folder, id)):
                raise unknown_commit(id)
        return Commit(full, self._contents(full, base_tip))

    def change(self, name: str, base: str, tips: Mapping[str, str] = {}) -> Change:
        mirror, base_tip, head = self._mirror, tips.get(base) or self.tip(base), tips.get(name) or self.tip(name)
        listed = mirror.output(
            "rev-list", "--topo-order", "--no-commit-header", "--format=%H%x00%ae%x00%s", f"{base_tip}..{head}"
        )
        log = [line.split("\0", 2) for line in listed.split("\n") if line]
        behind = not is_ancestor(mirror.folder, base_tip, head)
        squashed = behind and mirror.output("rev-list", "-1", f"--grep=^Reviewed-head: {head}$", f"{head}..{base_tip}")
        if not log or squashed:
            return Change(name, head, base, base_tip, (), behind)
        obstacle = None
        if behind and not (merged := merge_trees(mirror.folder, base_tip, head)).clean:
            obstacle = conflict(name, base, f" in {', '.join(merged.conflicts[:PATHS_NAMED_MAX])}")
        description = mirror.output("rev-list", "-1", "--no-commit-header", "--format=%B", log[-1][0])
        description += "\n\n" + "".join(f"* {subject}\n" for *_, subject in reversed(log[:-1]))
        commits, accounts = tuple(commit for commit, *_ in log), {email.lower(): commit for commit, email, _ in log}
        contents = self._contents(head, base_tip)
        return Change(name, head, base, base_tip, commits, behind, obstacle, contents, accounts, description)

    def open_change(self, name: str, base: str, title: str | None, body: str | None) -> Change:
        return self.change(name, base)

    def read(self, commit: str, path: str) -> bytes | None:
        entry = self._mirror.output("ls-tree", "--long", commit, "--", path).split()
        if not entry or entry[1] != "blob":
            return None
        if int(entry[3]) > POLICY_BYTES_MAX:
            raise Refused("too_large", f"{path} is larger than {POLICY_BYTES_MAX} bytes.")
        return git(self._mirror.folder, "cat-file", "blob", entry[2]).stdout

    def accounts(self, role: str) -> tuple[str, ...]:
        return ()

    def checks(self, commit: str, wanted: Collection[RequiredCheck]) -> list[Check]:
        return []  # Plain git runs nothing: results come as attestations.

    def required_checks(self, branch: str) -> list[RequiredCheck]:
        return []

    def show_roles(self, commit: str, roles: Mapping[str, tuple[CheckState, str]]) -> None:
        """Plain git has no statuses."""

    def fetch(self, commit: str) -> Prepared:
        return Prepared(self._mirror.folder, commit)

    def prepare(self, change: Change, message: str, squash: bool) -> Prepared:
        return self._mirror.prepare(change, message, squash)

    def merge(self, change: Change, message: str, squash: bool, prepared: Prepared | None) -> str:
        commit, expected = (prepared or self.prepare(change, message, squash)).commit, {change.base: change.base_tip}
        if self._moves_change(squash):
            # Git compares only the refs that a push changes. Moving both branches to the merge commit in one
            # transaction makes the remote itself check, under its own locks, that neither has moved.
            expected[change.name] = change.head
        elif self.tip(change.name) != change.head:
            raise moved("head_moved", change.name, change.head)
        if failure := self._push(commit, expected):
            if is_ancestor(self._mirror.folder, commit, base_tip := self.tip(change.base)):
                return commit  # It landed, and only the answer was lost.
            if self.tip(change.name) != change.head:
                raise moved("head_moved", change.name, change.head)
            raise failure if base_tip == change.base_tip else moved("base_moved", change.base, change.base_tip)
        return commit

    def advance(self, branch: str, old: str, new: str) -> None:
        if not is_ancestor(self._mirror.folder, old, new):
            raise not_fast_forward(branch, new)
        if (failure := self._push(new, {branch: old})) and (now := self.tip(branch)) != new:
            raise failure if now == old else moved("base_moved", branch, old)

    def _moves_change(self, squash: bool) -> bool:
        return not squash  # A squashed commit lacks the branch's own commits, which would be lost.

    def _no_such(self, branch: str) -> str:
        return f"The remote has no branch {branch}. Push it first."

    def _push(self, commit: str, expected: Mapping[str, str]) -> Refused | None:
        leases = [f"--force-with-lease=refs/heads/{branch}:{old}" for branch, old in expected.items()]
        updates = [f"{commit}:refs/heads/{branch}" for branch in expected]
        pushed = self._mirror.attempt("push", "--atomic", "--no-verify", *leases, "--", self._mirror.url, *updates)
        if pushed.returncode:
            return Refused("push_rejected", f"The remote rejected the push: {text(pushed.stderr)}")
        return None

    def _contents(self, commit: str, base_tip: str) -> tuple[str, ...]:
        mirror = self._mirror
        patch = mirror.attempt("diff-tree", "--patch", "--full-index", "--merge-base", base_tip, commit).stdout
        ids = text(git(mirror.folder, "patch-id", "--stable", input=patch).stdout).split()
        return f"tree:{mirror.output('rev-parse', f'{commit}^{{tree}}')}", *(f"patch:{id}" for id in ids[:1])


class LocalRepository(GitRemote):
    """A repository with no remote. Only the branch that is merged into ever moves."""

    def __init__(self, folder: Path, cache: Path) -> None:
        self._folder = Path(text(git(folder, "rev-parse", "--path-format=absolute", "--git-common-dir").stdout))
        super().__init__(str(self._folder), cache)

    def default_branch(self) -> str | None:
        """HEAD here is just whatever is checked out, so it comes last."""
        usual = (name for name in USUAL_TRUNKS if branch_state(self._folder, f"refs/heads/{name}")[0])
        return next(usual, None) or super().default_branch()

    def _moves_change(self, squash: bool) -> bool:
        return False

    def _no_such(self, branch: str) -> str:
        return f"This repository has no branch {branch}."

    def _push(self, commit: str, expected: Mapping[str, str]) -> Refused | None:
        [(branch, old)] = expected.items()
        source = ("--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", str(self._mirror.folder))
        git(self._folder, "-c", "protocol.version=2", "fetch", *source, commit, env=NO_HOOKS)
        tip, checkout = branch_state(self._folder, ref := f"refs/heads/{branch}")
        if not checkout or tip != old:
            done = git(self._folder, "update-ref", "-m", "squadbus: merge", ref, commit, old, check=False, env=NO_HOOKS)
        elif text(git(Path(checkout), "--no-optional-locks", "status", "--porcelain", "--untracked-files=no").stdout):
            advice = "Stash them, or switch to another branch there, and merge again."
            return Refused("checkout_busy", f"{branch} is checked out in {checkout} with uncommitted edits. {advice}")
        else:  # Moving only the ref would leave the files looking as if the change had been undone.
            forward = ("merge", "--quiet", "--ff-only", "--no-squash", "--no-overwrite-ignore", commit)
            done = git(Path(checkout), *forward, check=False, env=NO_HOOKS)
        if done.returncode:
            return Refused("push_rejected", f"{branch} could not be moved: {text(done.stderr)}")
        return None
