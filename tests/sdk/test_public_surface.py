"""What `import squadbus` gives, and what it leaves alone."""

import inspect
import json
import subprocess
import sys
import typing
from functools import cached_property

import msgspec
import pytest

import squadbus
from squadbus import blocking, verification
from squadbus.bus.wire.history import Search
from squadbus.control.audit.past import Past

NOT_LOADED_BY_THE_SDK = {"Past": Past, "Verdict": verification.Verdict, "Progress": verification.Progress}
FOR_ADAPTERS = {"Agent.mailbox"}


def exported():
    return {name: getattr(squadbus, name) for name in squadbus.__all__}


def public_calls():
    for name, value in exported().items():
        if inspect.isfunction(value):
            yield name, value
        elif inspect.isclass(value) and value.__module__.startswith("squadbus.sdk"):
            for attribute, member in inspect.getmembers(value):
                function = member.fget if isinstance(member, property) else member
                function = member.func if isinstance(member, cached_property) else function
                if inspect.isfunction(function) and not attribute.startswith("_"):
                    yield f"{name}.{attribute}", function


def our_types(annotation, found):
    """Those in it, and in the fields of those."""
    if inspect.isclass(annotation) and annotation.__module__.startswith("squadbus") and annotation not in found:
        found.add(annotation)
        for field in msgspec.structs.fields(annotation) if issubclass(annotation, msgspec.Struct) else ():
            our_types(field.type, found)
    for argument in typing.get_args(annotation):
        our_types(argument, found)
    return found


def test_every_public_call_has_a_real_signature():
    calls = dict(public_calls()) | {"blocking.connect": blocking.connect, "blocking.join": blocking.join}
    assert {"connect", "Agent.send", "Claim.complete", "Message.reply"} <= calls.keys()
    kinds = {name: {one.kind for one in inspect.signature(call).parameters.values()} for name, call in calls.items()}
    assert [name for name in calls if inspect.Parameter.VAR_KEYWORD in kinds[name]] == []


def test_every_type_that_is_returned_or_raised_is_exported():
    types = {squadbus.SquadbusError}
    for error in (errors := [squadbus.SquadbusError]):
        errors += [one for one in error.__subclasses__() if one.__module__.split(".")[1] in ("base", "bus", "sdk")]
        types.add(error)
    for name, call in public_calls():
        if name not in FOR_ADAPTERS:
            hints = typing.get_type_hints(call, localns=exported() | NOT_LOADED_BY_THE_SDK)
            our_types(hints.get("return"), types)
    missing = sorted(f"{one.__module__}.{one.__name__}" for one in types - set(exported().values()))
    assert not missing, "Add these to src/squadbus/__init__.py"


def test_editors_are_shown_the_same_names():
    source = inspect.getsource(squadbus).partition("__all__")[0]
    seen = {}
    exec(source.replace("TYPE_CHECKING = False", "TYPE_CHECKING = True"), seen)
    assert {name: seen.get(name) for name in squadbus.__all__} == exported()


PROBE = """
import json, sys
before, hooks = dict(sys.modules), list(sys.meta_path)
class Watch:
    def find_spec(self, name, *_):
        blocked.update(name for name, module in sys.modules.items() if module is None)
blocked = set()
sys.meta_path.insert(0, watch := Watch())
import squadbus
{use}
sys.meta_path.remove(watch)
replaced = [name for name, module in before.items() if sys.modules.get(name) is not module]
ours = {{name: module.__name__ for name, module in sys.modules.items() if name.startswith("squadbus")}}
print(json.dumps([sorted(blocked), replaced, ours]))
"""


@pytest.mark.parametrize("use", ["squadbus.connect, squadbus.join, squadbus.blocking", "pass"])
def test_importing_the_sdk_loads_no_rules_and_only_adds_modules(use):
    blocked, replaced, ours = json.loads(subprocess.check_output([sys.executable, "-c", PROBE.format(use=use)]))
    assert blocked == replaced == []
    assert all(name == real for name, real in ours.items())
    heavy = tuple(f"squadbus.{name}" for name in ("control.core", "control.service", "control.audit", "hub", "cli"))
    assert [name for name in ours if name.startswith(heavy)] == []
    assert use != "pass" or list(ours) == ["squadbus"]


def test_history_takes_every_filter_that_the_hub_knows():
    for call in (squadbus.Agent.history, squadbus.Agent.replay, squadbus.Agent.follow):
        assert set(Search.__struct_fields__) - set(inspect.signature(call).parameters) <= {"limit"}
