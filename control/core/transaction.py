"""One command's access to the state. A rule reads it, makes changes through it, and returns a result or refuses.

Rules are pure: the time and every other fact from outside come in here, and the changes go out as events.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_type_hints

import msgspec

from squadbus.base.errors import Refused
from squadbus.bus.rpc.calls import Action
from squadbus.bus.wire.frames import Attachment
from squadbus.bus.wire.links import no_link
from squadbus.control.core.state import R, State
from squadbus.control.ledger import RULES_VERSION, Event
from squadbus.control.linking import Link, check_visitor, live_link
from squadbus.control.rows import Row
from squadbus.identity.names import Address, member_of, resolve

MOST_EVENTS = 2000  # a rule that could change any number of rows leaves the rest to the next ledger record

Handler = Callable[["Transaction", Any], Any]
H = TypeVar("H", bound=Handler)


class Handlers(dict[type[Action[Any]], Handler]):
    """Used as a decorator, it files a function under the type of its `action` parameter."""

    def __call__(self, handler: H) -> H:
        self[get_type_hints(handler)["action"]] = handler
        return handler


command = Handlers()  # decided once, and recorded with a receipt
outside_input = Handlers()  # the same, but only the hub can give one
question = Handlers()  # changes nothing and is not recorded


@dataclass(slots=True)
class Transaction:
    state: State
    now: int
    actor: str  # an address, or "hub"
    locks_up: bool = True
    trace: str | None = None
    attachments: tuple[Attachment, ...] = ()
    rules: int = RULES_VERSION  # lower only while `verify` decides an old record again
    events: list[Event] = field(default_factory=list)
    _counters: tuple[int, int] = (0, 0)
    _undo: list[tuple[str, str, Row | None]] = field(default_factory=list)

    @property
    def member(self) -> str:
        return member_of(self.actor)

    @property
    def is_person(self) -> bool:
        return "/" not in self.actor

    @property
    def is_operator(self) -> bool:
        """A role belongs to a person: an operator's agents do not have it."""
        member = self.state.members.get(self.actor)
        return member is not None and "operator" in member.roles

    def require_operator(self, doing: str) -> None:
        if not self.is_operator:
            raise Refused("not_operator", f"Only an operator may {doing}, as a person and not as an agent. Ask one to.")

    def resolve(self, typed: str) -> str:
        """For a name that the actor does something to. Only those who are shared, and operators, deal across a link."""
        address = self.find(typed)
        if "@" in address and not self.is_operator:
            self.state.open(Link)[address.partition("@")[2]].entry.require_shared(self.actor)
        return address

    def find(self, typed: str) -> str:
        address, state = Address.parse(typed), self.state
        if address.squad not in (None, state.squad):
            if (link := live_link(state, address.squad or "")) is None:
                raise no_link(address.squad or "")
            return link.entry.resolve(address)
        return resolve(address, asker=self.member, members=state.members, holders=state.holders[address.name])

    def create(self, kind: str, row: R, tell: Iterable[str | None] = (), text: str = "") -> R:
        self._write(kind, msgspec.to_builtins(row), tell, text, None, row)
        return row

    def change(self, kind: str, row: R, tell: Iterable[str | None] = (), text: str = "", /, **fields: Any) -> R:
        changed = msgspec.structs.replace(row, **fields)
        self._write(kind, fields, tell, text, row, changed)
        return changed

    def remove(self, kind: str, row: Row, tell: Iterable[str | None] = (), text: str = "") -> None:
        self._write(kind, None, tell, text, row, None)

    def tell_actor(self) -> None:
        """Sends the actor a notice of the last change too, for its other processes."""
        self.events[-1] = msgspec.structs.replace(self.events[-1], tell=(*self.events[-1].tell, self.actor))

    def run(self, handler: Handler, action: Action[Any]) -> Any:
        """All or nothing: a rule that refuses halfway leaves no trace."""
        self._counters = self.state.last_number, self.state.last_fence
        try:
            if "@" in self.actor:
                check_visitor(self.state, self.actor, action)
            return handler(self, action)
        except Exception:
            self.undo()
            raise

    def undo(self) -> None:
        if self._undo:
            while self._undo:
                self.state.write(*self._undo.pop())
            self.state.last_number, self.state.last_fence = self._counters
        self.events.clear()

    def _write(
        self,
        kind: str,
        fields: dict[str, Any] | None,
        tell: Iterable[str | None],
        text: str,
        old: R | None,
        new: R | None,
    ) -> None:
        row = new or old
        assert row is not None
        others = tuple({address: None for address in tell if address and address != self.actor}) if tell else ()
        self._undo.append((row.table, row.key, old))
        self.state.write(row.table, row.key, new)
        self.events.append(Event(kind, row.table, row.key, fields, others, text, row.readers))
