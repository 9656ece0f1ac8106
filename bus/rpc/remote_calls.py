"""Calls about a linked squad's handoffs. A handoff's home squad decides everything about it, so they go there."""

from typing import Any, NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.bus.directory import Squad
from squadbus.bus.rpc.calls import Action, Reply, result_type
from squadbus.bus.wire.links import VISITORS_ACTIONS, Linked, no_link
from squadbus.identity.names import clean_name

_NAMES = ("offerer", "owner", "last_owner", "to", "transfer_to", "dispatched_to", "checker", "batch")
_ALWAYS_THEIRS = ("offerer", "batch")


class RemoteCall(NamedTuple):
    link: Linked
    ourselves: str  # this squad's name
    action: Action[Any]  # in the other squad's words

    def translate(self, reply: Reply) -> Reply:
        """The other squad's answer in our words: none of its names may pass for one of ours."""
        if reply.code is not None:
            return replace(reply, message=f"{self.link.name} says: {reply.message[:2000]}")
        try:
            result = msgspec.json.decode(reply.result, type=dict[str, Any] | int | None)
            if not isinstance(result, dict):
                msgspec.convert(result, result_type(type(self.action)))
                return reply
            if self.action.__struct_config__.tag == "batch":
                result.pop("rows", None)  # only its counts cross
            elif str(result.get("id")).rpartition("-")[0] != self.link.name:
                raise ValueError("it is not about one of that squad's handoffs")
            for field in _NAMES:
                if isinstance(name := result.get(field), str):
                    result[field] = self._in_our_words(name, field in _ALWAYS_THEIRS)
            if "editors" in result:
                result["editors"] = [self._in_our_words(name) for name in msgspec.convert(result["editors"], list[str])]
            for earlier in msgspec.convert(result.get("predecessors", []), list[Any]):
                if isinstance(earlier, dict) and isinstance(earlier.get("by"), str):
                    earlier["by"] = self._in_our_words(earlier["by"])
        except (ValueError, RecursionError) as error:
            return Reply(reply.n, code="malformed", message=f"{self.link.name}'s answer is malformed: {error}")
        return replace(reply, result=Raw(msgspec.json.encode(result)))

    def _in_our_words(self, name: str, always_theirs: bool = False) -> str:
        local, _, squad = name.partition("@")
        if not squad or always_theirs:
            return f"{local}@{self.link.name}"
        return local if squad == self.ourselves else name


def remote_call_for(action: Action[Any], squad: Squad, me: str) -> RemoteCall | None:
    """None for a call that stays at home."""
    id, batch = getattr(action, "id", None), getattr(action, "batch", None)
    batch, at, name = batch.partition("@") if isinstance(batch, str) else (None, "", "")
    if at:
        name = clean_name(name, "squad name")
        action = replace(action, batch=batch)
    elif not isinstance(id, str) or (name := id.strip().lower().rpartition("-")[0]) not in squad.links:
        return None
    if action.service != "control":
        return None
    if (link := squad.links.get(name)) is None:
        raise no_link(name)
    if link.ended:
        raise Refused("revoked", f"The link to {name} has ended, and with it every claim on its handoffs.")
    if action.__struct_config__.tag not in VISITORS_ACTIONS:
        raise Refused("not_shared", f"That is {name}'s work. From here it can be shown, claimed and finished, no more.")
    link.require_shared(me)
    return RemoteCall(link, squad.name, action)
