"""A task's own working copy and branch, in the person's repository but apart from their checkout."""

import asyncio
import os
import re
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec

from squadbus.base.errors import Refused
from squadbus.base.files import private_folder
from squadbus.base.text import one_line
from squadbus.changes.processes import Done, run_git, text

# A repository's hooks and signing are for its people: they may prompt, and a worker could have edited a hook.
_UNATTENDED = "core.hooksPath=/dev/null", "commit.gpgsign=false", "gc.auto=0", "maintenance.auto=false"
_BYPRODUCTS, _COMMAND_RAN = "squadbus-byproducts", "squadbus-command-ran"
_MARKER = re.compile(rb"^(<{7}|>{7}) ", re.M)


class Repository:
    def __init__(self, checkout: Path, remote: str | None = None) -> None:
        self.checkout, self.remote = checkout, remote
        self._changing = asyncio.Lock()  # Git trips over a worktree that is half added or removed.

    async def add_worktree(self, path: Path, *arguments: str) -> None:
        private_folder(path.parent)
        async with self._changing:
            await _git(self.checkout, "worktree", "add", "--quiet", "--force", "--force", str(path), *arguments)

    async def remove_worktree(self, path: Path, branch: str | None = None) -> None:
        await asyncio.to_thread(shutil.rmtree, path, ignore_errors=True)
        async with self._changing:
            await _git(self.checkout, "worktree", "remove", "--force", "--force", str(path), check=False)
            if branch:
                await _git(self.checkout, "update-ref", "-d", f"refs/heads/{branch}", check=False)

    async def commit_of(self, name: str) -> str | None:
        return text((await _git(self.checkout, "rev-parse", "--quiet", "--verify", name, check=False)).stdout) or None

    async def fetch(self, branch: str) -> str | None:
        """The commit at which another machine left this branch."""
        copy = f"refs/squadbus/fetched/{branch}"
        flags = "--quiet", "--no-tags", "--no-write-fetch-head", "--refmap="
        if self.remote is None:
            return None
        fetched = await _git(
            self.checkout, "fetch", *flags, "--", self.remote, f"+refs/heads/{branch}:{copy}", check=False
        )
        return None if fetched.returncode else await self.commit_of(copy)

    async def push(self, branch: str, *, delete: bool = False) -> None:
        """A failure loses nothing, since the branch stays here."""
        if self.remote is not None:
            ref = f"refs/heads/{branch}"
            update = f":{ref}" if delete else f"{ref}:{ref}"
            await _git(self.checkout, "push", "--quiet", "--no-follow-tags", "--", self.remote, update, check=False)
            if delete:
                await _git(self.checkout, "update-ref", "-d", f"refs/squadbus/fetched/{branch}", check=False)

    async def clean_copy(self, path: Path, commit: str) -> None:
        """Makes `path` hold this commit's files and nothing else."""
        if (path / ".git").is_file():
            switched = await _git(path, "checkout", "--quiet", "--force", "--detach", commit, check=False)
            if not switched.returncode and not (await _git(path, "clean", "-qffdx", check=False)).returncode:
                return
        await self.remove_worktree(path)
        await self.add_worktree(path, "--detach", commit)


class Worktree:
    def __init__(self, repository: Repository, path: Path, branch: str, author: str) -> None:
        self.path, self.branch = path, branch
        self.was_pushed = False
        self._repository = repository
        self._identity = {
            f"GIT_{role}_{field}": value
            for role in ("AUTHOR", "COMMITTER")
            for field, value in (("NAME", author), ("EMAIL", "squadbus@localhost"))
        }

    async def open(self, tip: str) -> bool:
        """Starts from `tip`, unless work on the task was left here or on the remote. Returns whether it was."""
        here, there = await asyncio.gather(
            self._repository.commit_of(f"refs/heads/{self.branch}"), self._repository.fetch(self.branch)
        )
        self.was_pushed = there is not None
        # Git locks one that it is adding.
        if not (self.path / ".git").is_file() or (self._private / "locked").exists():
            await asyncio.to_thread(shutil.rmtree, self.path, ignore_errors=True)
            start = (self.branch,) if here else ("--no-track", "-b", self.branch, there or tip)
            await self._repository.add_worktree(self.path, *start)
        for name in ("index.lock", "HEAD.lock"):  # left by a git that was killed; nothing else runs here now
            (self._private / name).unlink(missing_ok=True)
        if here and there and here != there:
            await self.commit("Keep what was left")
            await self.merge(there)
        return bool(here or there)

    async def head(self) -> str:
        return text((await self._git("rev-parse", "HEAD")).stdout)

    async def commit(self, message: str) -> tuple[str, ...]:
        """Commits all that the agent left, unless files still hold a conflict's markers. It returns those."""
        if (self._private / _COMMAND_RAN).exists():
            await self._record_byproducts()
        if unresolved := await self._unresolved():
            return unresolved
        ref = f"refs/heads/{self.branch}"
        # HEAD must not be one of the person's branches.
        if (self._private / "HEAD").read_text().strip() != f"ref: {ref}":
            await self._git("symbolic-ref", "HEAD", ref)
        changed = await self._listed("ls-files", "-z", "--modified", "--deleted", "--others", "--exclude-standard")
        if wanted := changed - self._byproducts():
            add = "add", "--all", "--force", "--pathspec-from-file=-", "--pathspec-file-nul"
            await self._git(*add, input=b"\0".join(wanted), env={"GIT_LITERAL_PATHSPECS": "1"})
        commit = "commit", "--quiet", "--no-verify", "--file=-", "--cleanup=whitespace"
        done = await self._git(*commit, input=one_line(message).encode(), check=False)
        if done.returncode and await self._listed("diff", "--cached", "--name-only", "-z"):
            raise Refused("git_failed", f"git commit failed: {text(done.stderr)}")
        return ()

    @asynccontextmanager
    async def excluding_byproducts(self) -> AsyncIterator[None]:
        """For a setup or a check, with everything committed. What that writes is no part of the work."""
        (self._private / _COMMAND_RAN).touch()  # If it is cut short, the next commit sees to it.
        yield
        await self._record_byproducts()

    @property
    def is_merging(self) -> bool:
        return (self._private / "MERGE_HEAD").exists()

    async def differs_from(self, tip: str) -> bool:
        """Whether the task has changed anything since it branched off."""
        return bool(await self._listed("diff", "--name-only", "-z", f"{tip}...HEAD"))

    async def diff(self, tip: str) -> str:
        plain = "--no-color", "--no-ext-diff", "--no-textconv"
        return text((await self._git("diff", *plain, "--stat=200", "--patch", f"{tip}...HEAD")).stdout)

    async def merge(self, commit: str) -> None:
        """A conflict is left in the files, for the agent to resolve."""
        for path in self._byproducts() & await self._listed("diff", "--name-only", "-z", "HEAD", commit):
            (self.path / os.fsdecode(path)).unlink(missing_ok=True)
        merged = await self._git("merge", "--quiet", "--ff", "--no-edit", "--no-verify-signatures", commit, check=False)
        if merged.returncode and not self.is_merging:
            raise Refused("git_failed", f"git merge failed: {text(merged.stderr)}")

    async def remove(self) -> None:
        """Only for work that is merged."""
        await self._repository.remove_worktree(self.path, self.branch)
        if self.was_pushed:
            await self._repository.push(self.branch, delete=True)

    @property
    def _private(self) -> Path:
        """Git's own folder for this worktree."""
        return self.path / (self.path / ".git").read_text().removeprefix("gitdir:").strip()

    async def _record_byproducts(self) -> None:
        found = await self._listed("ls-files", "-z", "-t", "--modified", "--others", "--exclude-standard")
        if byproducts := {entry[2:]: self._stamp(entry[2:]) for entry in found if entry.startswith(b"?")}:
            (self._private / _BYPRODUCTS).write_bytes(msgspec.msgpack.encode(byproducts))
        if len(byproducts) < len(found):
            await self._git("checkout", "--quiet", "--", ".")
        (self._private / _COMMAND_RAN).unlink()

    def _byproducts(self) -> set[bytes]:
        """What a setup or a check wrote, but not a file that the agent has written since."""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            stamps = msgspec.msgpack.decode((self._private / _BYPRODUCTS).read_bytes(), type=dict[bytes, int])
            return {path for path, stamp in stamps.items() if stamp == self._stamp(path)}
        return set()

    def _stamp(self, path: bytes) -> int:
        with suppress(OSError):
            return (self.path / os.fsdecode(path)).lstat().st_mtime_ns
        return 0

    async def _unresolved(self) -> tuple[str, ...]:
        if not self.is_merging:
            return ()
        # An agent may have staged a file with its markers, so look at all that differ from both sides.
        ours = await self._listed("diff", "--name-only", "-z", "HEAD")
        theirs = await self._listed("diff", "--name-only", "-z", "MERGE_HEAD")
        names = sorted(map(os.fsdecode, ours & theirs))
        return tuple(
            name for name in names if (path := self.path / name).is_file() and _MARKER.search(path.read_bytes())
        )

    async def _listed(self, *arguments: str) -> set[bytes]:
        return set((await self._git(*arguments)).stdout.split(b"\0")) - {b""}

    async def _git(
        self, *arguments: str, input: bytes | None = None, check: bool = True, env: dict[str, str] | None = None
    ) -> Done:
        return await _git(self.path, *arguments, input=input, check=check, env=self._identity | (env or {}))


async def _git(
    folder: Path, *arguments: str, input: bytes | None = None, check: bool = True, env: dict[str, str] | None = None
) -> Done:
    settings = (word for setting in _UNATTENDED for word in ("-c", setting))
    done = await run_git(folder, *settings, *arguments, input=input, check=False, env=env)
    if check and done.returncode:
        raise Refused("git_failed", f"git {arguments[0]} failed: {text(done.stderr) or text(done.stdout)}")
    return done


async def checkout_around(folder: Path) -> Path:
    found = await run_git(folder, "rev-parse", "--show-toplevel", check=False)
    if found.returncode:
        raise Refused("no_repository", f"{folder} is not in a git repository. Go to your project's checkout.")
    return Path(os.fsdecode(found.stdout.rstrip(b"\n")))
