"""Storage budgets: how much an agent, a member or a linked squad may keep on the hub.

Each has an account, named by ids so that a later member of the same name starts afresh: `MEMBER_ID/agent`,
`MEMBER_ID` for a member with all its agents, and `@SQUAD_ID`.
"""

from collections.abc import Mapping
from typing import ClassVar, Literal

from squadbus.bus.rpc.calls import Action
from squadbus.bus.wire.frames import Count, Label, Model
from squadbus.control.rows import Row

Kind = Literal["agent", "member", "link"]

SHARES: dict[Kind, float] = {"agent": 0.1, "member": 0.4, "link": 0.1}  # of the room that the hub has
_LEAST_ROOM = 100_000_000  # a disk that something else has filled is nobody's fault
_UNITS = ("bytes", "kB", "MB", "GB", "TB")


class Budgets(Row, frozen=True):
    """A squad has one."""

    table: ClassVar[str] = "budgets"

    limits: dict[str, int] = {}  # what operators have set, for an account or for "each KIND". 0 silences
    over: dict[str, int] = {}  # the accounts that have passed their budgets, and those budgets
    changes: int = 0  # how often the hub has changed who may store

    @property
    def key(self) -> str:
        return "squad"

    @property
    def stopped(self) -> dict[str, int]:
        return self.over | {account: 0 for account, limit in self.limits.items() if not limit}

    def chosen(self, account: str) -> int | None:
        return self.limits.get(account, self.limits.get(f"each {kind_of(account)}"))

    def limit(self, account: str, room: int) -> int:
        chosen = self.chosen(account)
        return int(SHARES[kind_of(account)] * max(room, _LEAST_ROOM)) if chosen is None else chosen

    def overdrawn(self, totals: Mapping[str, int], room: int) -> dict[str, int]:
        """Room comes and goes, so a share of it is given back only with a tenth to spare."""
        over = {}
        for account, used in totals.items():
            limit, was_over = self.limit(account, room), account in self.over
            follows_room = self.chosen(account) is None
            if limit and used >= limit * (0.9 if was_over and follows_room else 1):
                over[account] = self.over[account] if was_over and follows_room else limit
        return over

    def headroom(self, totals: Mapping[str, int], room: int) -> int:
        """How much more can be stored before anybody else could have passed a budget."""
        stopped = self.stopped
        set_apart = (account for account in self.limits if not account.startswith("each "))
        accounts = {*totals, *set_apart, "new/agent", "new", "@new"} - stopped.keys()
        return min(self.limit(account, room) - totals.get(account, 0) for account in accounts)


def account_of(member_id: str, agent: str | None) -> str:
    if "@" in member_id:
        return member_id[member_id.index("@") :]
    return f"{member_id}/{agent}" if agent else member_id


def member_account(account: str) -> str:
    return account.partition("/")[0]


def kind_of(account: str) -> Kind:
    return "link" if account.startswith("@") else "agent" if "/" in account else "member"


def describe_size(size: float) -> str:
    power = min((len(str(int(size))) - 1) // 3, len(_UNITS) - 1)
    return f"{size / 1000**power:,.{min(power, 1)}f} {_UNITS[power]}"


class Usage(Model, frozen=True, omit_defaults=False):
    name: str  # `bob/coder`; `bob`, with all of bob's agents; `@squad`; or `hub`
    bytes: Count
    parts: dict[str, Count]  # "mail", "notes", "files" and "ledger"
    budget: Count | None  # None for the hub itself, and for those who have left
    state: Literal["ok", "over_budget", "silenced"]


class StorageReport(Model, frozen=True, omit_defaults=False):
    stored: Count
    free: Count
    disk_full: bool
    usage: list[Usage]  # the largest first


class GetStorage(Action[StorageReport], frozen=True, tag="storage"):
    """Who stores how much on the hub. Operators and auditors see everybody, and others their own member."""


class SetBudget(Action[str], frozen=True, tag="set_budget"):
    """Set how much an agent, a member or a linked squad may store. With 0 it is silenced."""

    name: Label  # `bob/coder`, `bob` or `@squad`; or "each agent", "each member" or "each link"
    bytes: Count | None = None  # None goes back to the default


class Overdrawn(Action[None], frozen=True, tag="overdrawn"):
    """The hub has counted, and these accounts have passed these budgets."""

    over: dict[str, int]
