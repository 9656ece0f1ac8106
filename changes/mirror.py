"""A private bare copy of a repository, so that no working copy's hooks, grafts or settings sway the gate."""

from collections.abc import Mapping
from pathlib import Path

from squadbus.base.errors import Refused, Unreachable
from squadbus.base.files import locked
from squadbus.changes.forge import Change, Prepared, conflict
from squadbus.changes.policy import sha256
from squadbus.changes.processes import Done, git, text
from squadbus.changes.trees import merge_trees, write_commit


class Mirror:
    def __init__(self, url: str, cache: Path) -> None:
        self.url = url
        self.folder = cache / sha256(url.encode())[:16]
        with locked(self.folder / "squadbus.lock"):
            if not (self.folder / "HEAD").exists():
                self.output("init", "--quiet", "--bare", "--template=")

    def fetch(self, source: str, env: Mapping[str, str] | None = None) -> str | None:
        """Copies a ref or a commit, and gives its id. None means that the remote has no such ref."""
        # A flat local name, so that `fix` today and `fix/more` tomorrow do not collide.
        copy = f"refs/copies/{sha256(source.encode())}"
        with locked(self.folder / "squadbus.lock"):
            return self.output("rev-parse", copy) if self._fetch(f"+{source}:{copy}", env) else None

    def fetch_all(self) -> None:
        with locked(self.folder / "squadbus.lock"):
            self._fetch("+refs/heads/*:refs/branches/*", None)

    def prepare(self, change: Change, message: str, squash: bool) -> Prepared:
        merged = merge_trees(self.folder, change.base_tip, change.head)
        if not merged.clean:
            raise Refused(*conflict(change.name, change.base))
        parents, author_of = ([change.base_tip], change.head) if squash else ([change.base_tip, change.head], None)
        return Prepared(self.folder, write_commit(self.folder, merged.tree, parents, message, author_of=author_of))

    def attempt(self, *arguments: str) -> Done:
        return git(self.folder, *arguments, check=False)

    def output(self, *arguments: str) -> str:
        return text(git(self.folder, *arguments).stdout)

    def _fetch(self, refspec: str, env: Mapping[str, str] | None) -> bool:
        done = git(self.folder, "fetch", "--no-tags", "--prune", "--", self.url, refspec, check=False, env=env)
        if done.returncode and b"couldn't find remote ref" not in done.stderr:
            raise Unreachable("forge_unreachable", f"The remote could not be read: {text(done.stderr)}")
        return not done.returncode
