"""What workers, branches and worktrees are called."""

from squadbus.control.rows import Handoff


def name_stem(batch: str) -> str:
    """Workers are named after their batch, as in `alice/shop-claude-1`, so that two runs never share a name."""
    return batch.partition("@")[0][:24]


def label_of(address: str, batch: str, own_member: str) -> str:
    """As short as is clear within one run: `claude-1`, or `bob/claude-1`."""
    return address.replace(f"/{name_stem(batch)}-", "/").removeprefix(f"{own_member}/")


def work_name(handoff: Handoff) -> str:
    """Of a task's branch, worktree and merge. A squad that was restored, or founded again, repeats its ids."""
    return f"{handoff.id}-{handoff.offered_at % 0x10000:04x}"


def task_of(merge_key: str) -> str:
    return merge_key.rpartition("-")[0]
