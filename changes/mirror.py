"""A private bare copy of a repository, so that no working copy's hooks, grafts or settings sway the gate."""

from collections.abc import Iterable, Mapping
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
        return next(iter(self._copy([source], env)), None)

    def fetch_branches(self, names: Iterable[str]) -> dict[str, str]:
        """Copies those that the remote has, and gives their tips. It gives none if one is deleted meanwhile."""
        listed = set(text(self.attempt("ls-remote", "--heads", "--", self.url).stdout).split())
        refs = {name: ref for name in names if (ref := f"refs/heads/{name}") in listed}
        return dict(zip(refs, self._copy(list(refs.values()), None), strict=False)) if refs else {}

    def fetch_all(self) -> None:
        with locked(self.folder / "squadbus.lock"):
            self._fetch(["+refs/heads/*:refs/branches/*"], None)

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

    def _copy(self, sources: list[str], env: Mapping[str, str] | None) -> list[str]:
        # Flat local names, so that `fix` today and `fix/more` tomorrow do not collide.
        copies = {source: f"refs/copies/{sha256(source.encode())}" for source in sources}
        with locked(self.folder / "squadbus.lock"):
            fetched = self._fetch([f"+{source}:{copy}" for source, copy in copies.items()], env)
            return self.output("rev-parse", *copies.values()).split() if fetched else []

    def _fetch(self, refspecs: list[str], env: Mapping[str, str] | None) -> bool:
        done = git(self.folder, "fetch", "--no-tags", "--prune", "--", self.url, *refspecs, check=False, env=env)
        if done.returncode and b"couldn't find remote ref" not in done.stderr:
            raise Unreachable("forge_unreachable", f"The remote could not be read: {text(done.stderr)}")
        return not done.returncode
