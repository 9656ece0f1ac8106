"""A merge queue: finished work lands on one branch, a checked commit at a time."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Final

import msgspec

from squadbus.base.errors import Refused, SquadbusError, Unreachable
from squadbus.base.text import one_line
from squadbus.changes.attestation import Attestation
from squadbus.changes.findings import Authorship, Findings, Signed
from squadbus.changes.forge import Change
from squadbus.changes.gate import GateClosed, judge_reviews
from squadbus.changes.policy import queue_policy
from squadbus.changes.processes import NO_HOOKS, Done, run_git, text
from squadbus.changes.signing import MERGE, Landed, record, sign_result
from squadbus.changes.trees import (
    branch_state,
    find_commit,
    is_ancestor,
    merge_trees,
    trailers_of,
    with_trailers,
    write_commit,
)
from squadbus.sdk.agent import Agent

log = logging.getLogger(__name__)

TASK_TRAILER = "Squadbus-task"


class Merged(msgspec.Struct, frozen=True):
    commit: str
    base: str
    paths: tuple[str, ...]
    already: bool = False


class Conflict(msgspec.Struct, frozen=True):
    tip: str
    paths: tuple[str, ...]
    output: str


class CheckFailed(msgspec.Struct, frozen=True):
    tip: str
    commit: str  # The merged tree that failed. No branch has it.
    output: str


class NothingToMerge(msgspec.Struct, frozen=True):
    tip: str


class MergeQueue:
    """Moves `branch` in the repository at `folder`, and on `remote` if there is one. It touches no working copy.

    Other queues, here or on other machines, may serve the same branch: each lands by compare-and-set.
    """

    def __init__(self, folder: Path, branch: str, remote: str | None = None, *, review: bool = False) -> None:
        self.folder, self.branch, self.remote, self.review = folder, branch, remote, review
        self.name = branch  # What attestations bind. Unlike a folder's name, it is the same in every clone.
        self._policy = queue_policy(self.name)
        self._ref = f"refs/heads/{branch}"
        self._merging, self._moving, self._reading = asyncio.Lock(), asyncio.Lock(), asyncio.Lock()
        self._read_up_to: str | None = None
        self._landed: dict[str, tuple[str, str]] = {}

    async def open(self, start: str = "HEAD") -> str:
        """Creates the branch at `start` unless it exists, and returns its tip."""
        if (await self._git("check-ref-format", self._ref, check=False)).returncode:
            raise Refused("invalid", f"{self.branch!r} is not a valid branch name.")
        here = await self._free_tip()
        there = await self._shared_tip()
        ahead = here and there and here != there and await self._contains(here, there)  # From a run with no remote.
        if there is None or ahead:
            refusal = await self._swap(there or "", here or await self._resolve(start))
            if refusal and await self._shared_tip() == there:  # Otherwise another queue came first.
                raise refusal
        return await self.tip()

    async def tip(self) -> str:
        """With a remote, it fetches first, and the local branch follows unless it is checked out."""
        tip = await self._shared_tip()
        if tip is None:
            raise Refused("unknown_branch", f"The branch {self.branch} is gone. Restore it, or start again.")
        if self.remote:
            await self._follow(tip)
        return tip

    async def merged(self, key: str) -> Merged | None:
        """The commit that landed under this key, if any. The branch itself is the record, so it survives a crash."""
        return await self._find(key, await self.tip())

    async def landed(self) -> dict[str, str]:
        """The commit of each key that is on the branch."""
        await self._find("", await self.tip())
        return {task.partition(" ")[2]: commit for task, (commit, _) in self._landed.items()}

    async def merge(
        self,
        head: str,
        *,
        key: str,
        message: str,
        check: Callable[[str], Awaitable[str | None]] | None = None,
        check_name: str = "check",
        guard: Callable[[], Awaitable[object]] | None = None,
        agent: Agent | None = None,
        author: str | None = None,
        verdicts: Iterable[Attestation] = (),
    ) -> Merged | Conflict | CheckFailed | NothingToMerge:
        """Squashes the commit `head` onto the tip, at most once for each `key`.

        `check` gets the squashed commit, and returns its output if it fails. `guard` is awaited last of all, and
        stops the merge by raising. `agent` signs the check's result and records the merge.
        """
        approvals = self._approvals(key, head, author or (agent.name if agent else None), verdicts)
        level: Final = "agent" if self.review else "none"
        landed = Landed(self.name, self.branch, "", "", head, approvals, level, key, (check_name,) if check else ())
        trailers = [*landed.trailers(self._policy), (TASK_TRAILER, self._task(key))]
        async with self._merging:
            while True:
                tip = await self.tip()
                if earlier := await self._find(key, tip):
                    return earlier
                merged = await asyncio.to_thread(merge_trees, self.folder, tip, head)
                if not merged.clean:
                    return Conflict(tip, merged.conflicts, merged.output)
                if not (paths := await self._paths(tip, merged.tree)):
                    return NothingToMerge(tip)
                full = with_trailers(message.strip() or key, trailers)
                commit = await asyncio.to_thread(write_commit, self.folder, merged.tree, [tip], full, author_of=head)
                if check:
                    if not self.remote:
                        await self._free_tip()  # Also before the check, which a held-up task would run again and again.
                    failure = await check(commit)
                    if agent:
                        await sign_result(agent, self._policy, commit, check_name, failure, (tip, head))
                    if failure is not None:
                        return CheckFailed(tip, commit, failure)
                if not self.remote:
                    await self._free_tip()
                if guard:
                    await guard()
                if refusal := await self._swap(tip, commit):
                    if (now := await self.tip()) == tip:
                        raise refusal
                    if not await self._contains(now, commit):  # Otherwise it landed, and only the answer was lost.
                        continue
                elif self.remote:
                    await self._follow(commit)
                break
        if agent:
            try:
                await record(agent, MERGE, msgspec.structs.replace(landed, previous=tip, commit=commit))
            except SquadbusError as error:  # It has merged, and its trailers say all that the record would.
                log.warning("History does not show that %s merged as %s: %s", key, commit, error)
        return Merged(commit, tip, paths)

    def _approvals(self, key: str, head: str, author: str | None, verdicts: Iterable[Attestation]) -> dict[str, str]:
        if not self.review:
            return {}
        if author is None:
            raise Refused("author_unknown", "A review counts only beside a known author. Pass `author` or `agent`.")
        signed = [Signed(verdict.statement, verdict.signer.member, frozenset()) for verdict in verdicts]
        findings = Findings(signed, authors=[Authorship(author, "wrote it")])
        change = Change(key, head, self.branch, "", (head,), behind=False)
        if not (decision := judge_reviews(change, self._policy, findings, time.time())).allowed:
            raise GateClosed(decision)
        return decision.approvals

    def _task(self, key: str) -> str:
        """It names the branch too, since an earlier batch's commits may be in this one's history."""
        return one_line(f"{self.branch} {key}").strip()

    async def _find(self, key: str, tip: str) -> Merged | None:
        async with self._reading:
            if tip != self._read_up_to:
                await self._read_log(tip)
            found = self._landed.get(self._task(key))
        if found is None:
            return None
        commit, base = found
        return Merged(commit, base, await self._paths(base, commit), already=True)

    async def _read_log(self, tip: str) -> None:
        """Reads only what is new. Commits that the branch has lost, because a person reset it, are forgotten."""
        span = f"{self._read_up_to}...{tip}" if self._read_up_to else tip
        wanted = ("--fixed-strings", f"--grep={TASK_TRAILER}: {self.branch} ", "--left-right")
        found = await self._git("rev-list", "--no-commit-header", "--format=%m %H %P%n%B%x00", *wanted, span)
        entries = [entry.strip().partition("\n") for entry in text(found.stdout).split("\0") if entry.strip()]
        for header, _, message in sorted(entries):  # The lost ones, marked "<", come first.
            side, commit, *parents = header.split()
            if parents and (task := dict(trailers_of(message)).get(TASK_TRAILER)):
                if side == "<":
                    self._landed.pop(task, None)
                else:
                    self._landed[task] = commit, parents[0]
        self._read_up_to = tip

    async def _swap(self, old: str, new: str) -> Refused | None:
        if self.remote:
            lease = f"--force-with-lease={self._ref}:{old}"
            plain = ("--quiet", "--no-verify", "--no-follow-tags", "--recurse-submodules=no")
            done = await self._git("push", *plain, lease, "--", self.remote, f"{new}:{self._ref}", check=False)
        else:
            done = await self._git("update-ref", "-m", "squadbus: merge", self._ref, new, old, check=False)
        if done.returncode:
            code = "push_declined" if b"declined" in done.stderr else "push_rejected"  # A hook will decline it again.
            return Refused(code, f"{self.branch} could not be moved: {text(done.stderr)}")
        return None

    async def _shared_tip(self) -> str | None:
        return await self._fetch() if self.remote else (await self._local())[0]

    async def _fetch(self) -> str | None:
        copy = f"refs/squadbus/fetched/{self.branch}"
        plain = (
            "--quiet",
            "--no-tags",
            "--no-write-fetch-head",
            "--no-recurse-submodules",
            "--no-auto-gc",
            "--refmap=",
        )
        async with self._moving:
            for _ in range(3):  # Another process in this repository may be fetching into the same ref.
                done = await self._git("fetch", *plain, "--", str(self.remote), f"+{self._ref}:{copy}", check=False)
                if b"cannot lock ref" not in done.stderr:
                    break
            if b"couldn't find remote ref" in done.stderr:
                return None
            if done.returncode:
                raise Unreachable("forge_unreachable", f"{self.remote} could not be read: {text(done.stderr)}")
            return await self._resolve(copy)

    async def _follow(self, tip: str) -> None:
        async with self._moving:
            here, checkout = await self._local()
            if here == tip or checkout:
                return
            if here is None or await self._contains(tip, here):
                await self._git("update-ref", "-m", "squadbus: follow", self._ref, tip, here or "", check=False)
            elif not await self._contains(here, tip):
                advice = f"Merge the two and push the result, or rename yours with `git branch -m {self.branch} NAME`."
                raise Refused("diverged", f"{self.branch} has different commits here and on {self.remote}. {advice}")

    async def _local(self) -> tuple[str | None, str]:
        return await asyncio.to_thread(branch_state, self.folder, self._ref)

    async def _free_tip(self) -> str | None:
        tip, checkout = await self._local()
        if checkout:
            advice = f"To look at it without holding it, run `git switch --detach {self.branch}` there."
            raise Refused(
                "branch_checked_out", f"{self.branch} is checked out in {checkout}, so it cannot move. {advice}"
            )
        return tip

    async def _resolve(self, name: str) -> str:
        if commit := await asyncio.to_thread(find_commit, self.folder, name):
            return commit
        raise Refused("unknown_commit", f"{self.folder} has no commit {name!r}. A new repository needs a first commit.")

    async def _contains(self, newer: str, older: str) -> bool:
        return await asyncio.to_thread(is_ancestor, self.folder, older, newer)

    async def _paths(self, old: str, new: str) -> tuple[str, ...]:
        found = await self._git("diff-tree", "-r", "-z", "--name-only", "--ignore-submodules=none", old, new)
        return tuple(os.fsdecode(path) for path in found.stdout.split(b"\0") if path)

    async def _git(self, *arguments: str, check: bool = True) -> Done:
        return await run_git(self.folder, *arguments, check=check, env=NO_HOOKS)
