"""Who may store no more on the hub, and who may change that."""

from squadbus.base.errors import Refused
from squadbus.bus.wire.limits import disk_full
from squadbus.bus.wire.links import no_link
from squadbus.control.budgets import (
    SHARES,
    Budgets,
    Overdrawn,
    SetBudget,
    account_of,
    describe_size,
    kind_of,
    member_account,
)
from squadbus.control.core.state import State
from squadbus.control.core.transaction import Transaction, command, outside_input
from squadbus.control.linking import Link, live_link
from squadbus.control.rows import Member


def budgets_of(state: State) -> Budgets:
    return state.open(Budgets).get("squad") or Budgets()


def require_room(txn: Transaction) -> None:
    """For commands by which an agent can make the ledger grow at will."""
    state = txn.state
    if state.storage.disk_full:
        raise disk_full()
    if stopped := budgets_of(state).stopped:
        account = _account(state, txn.actor)
        for one in (account, member_account(account)):
            if one in stopped:
                raise Refused("over_budget", refusal(name_of(state, one) or txn.actor, stopped[one]))


def refusals_by_scope(state: State) -> dict[str, str]:
    """For the directory, from which clients learn it."""
    named = ((account, name_of(state, account), limit) for account, limit in budgets_of(state).stopped.items())
    return {f"{kind_of(account)}:{name}": refusal(name, limit) for account, name, limit in named if name}


def may_store(state: State, account: str) -> bool:
    return not state.storage.disk_full and account not in budgets_of(state).stopped


def refusal(name: str, limit: int) -> str:
    if not limit:
        return f"An operator has silenced {name}, so its mail, notes, files and offers are refused. Stop, and ask why."
    return (
        f"{name} has used up its storage budget of {describe_size(limit)} on the hub, so its mail, notes, files and "
        "offers are refused. Stop sending. An operator can free space or raise the budget with `squadbus storage`."
    )


def name_of(state: State, account: str) -> str | None:
    """None for the hub, and for a member or a link that is gone."""
    if account.startswith("@"):
        links = (link for link in state.open(Link).values() if link.state == "linked")
        return next((f"@{link.name}" for link in links if link.entry.squad == account[1:]), None)
    member_id, slash, agent = account.partition("/")
    member = state.open(Member).get(member_id)
    return f"{member.name}{slash}{agent}" if member and member.revoked_at is None else None


@command
def set_budget(txn: Transaction, action: SetBudget) -> str:
    txn.require_operator("set a storage budget")
    name = action.name.strip().lower()
    if is_default := name in (f"each {kind}" for kind in SHARES):
        account = name
    else:
        name = name if name.startswith("@") else txn.resolve(name)
        account = _account(txn.state, name)
    if "@" in name[1:] or (is_default and action.bytes == 0):
        raise Refused("invalid", "Name one agent or member of this squad, or a whole linked squad as @NAME.")
    budgets = budgets_of(txn.state)
    limits = {other: limit for other, limit in budgets.limits.items() if other != account}
    if action.bytes is None:
        text = f"The storage budget of {name} is the default again."
    else:
        limits[account] = action.bytes
        text = f"{name} may store {describe_size(action.bytes)}." if action.bytes else f"{name} is silenced."
    tell = [] if is_default or name.startswith("@") else [name, name.partition("/")[0]]
    txn.change("budget_set", budgets, tell, text, limits=limits, changes=budgets.changes + 1)
    return text


@outside_input
def overdrawn(txn: Transaction, action: Overdrawn) -> None:
    budgets = budgets_of(txn.state)
    names = ", ".join(filter(None, (name_of(txn.state, account) for account in action.over)))
    text = f"Over their storage budgets: {names or 'nobody'}."
    txn.change("overdrawn", budgets, (), text, over=action.over, changes=budgets.changes + 1)


def count_change(txn: Transaction) -> None:
    budgets = budgets_of(txn.state)
    txn.change("rights_changed", budgets, changes=budgets.changes + 1)


def _account(state: State, address: str) -> str:
    local, _, squad = address.partition("@")
    if squad or not local:
        if (link := live_link(state, squad)) is None:
            raise no_link(squad)
        return f"@{link.entry.squad}"
    member, _, agent = local.partition("/")
    return account_of(state.members[member].id, agent) if member in state.members else member
