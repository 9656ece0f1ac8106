"""Where the fuzzers start, and how they vary JSON: the parser is compiled, so coverage guides them little."""

import json

import msgspec
from msgspec import inspect

from schemas import vectors
from squadbus.control.core.transaction import command, question
from squadbus.identity.invites import HubLocation, Invite, LinkInvite
from squadbus.identity.keys import from_text
from tests.fuzz.targets import ACTORS, GOOD_FRAMES

FENCE = 1_800_000_000_000_000
_TYPICAL = {"id": "acme-1", "fence": FENCE, "to": "bob/coder", "name": "bob", "batch": "b", "member": "bob"}
_AWKWARD = [
    *(None, True, 0, -1, 1, FENCE, 2**53, 2**63, 2**64, 10**400, 0.5, 1e308, 5e-324, [], {}, [[]], [""], {"": None}),
    *("", " ", "\0", "\ud800", "²", "İ", "é" * 200, "x" * 3000, "a.b", "*", ">", "../x", "a b\r\n", "/", "@", "a/b@c"),
    *("acme-1", "acme-2", "acme-3", "acme-", "acme-²", "acme-" + "9" * 30, "-", "alice", "bob", "hub", "bob/coder"),
    *("2h", "1e999d", "9" * 30 + "d", "0001-01-01", "9999-12-31T23:59:59-23:00", "**", "[", "a/**/{b", ["acme-1"] * 2),
]


def seeds(target):
    if target == "frame":
        bodies = [json.dumps(json.loads(good["wire"])[1], separators=(",", ":")).encode() for good in GOOD_FRAMES]
        return bodies + [good["wire"].encode() for good in GOOD_FRAMES]
    if target == "command":
        actions = [inspect.type_info(action) for action in (*command, *question)]
        examples = [json.dumps(_example(action, whole=whole)).encode() for action in actions for whole in (False, True)]
        examples += [example.replace(b"acme-1", b"acme-3") for example in examples if b'"retry"' in example]
        return [b"%d%s" % (actor, example) for example in examples for actor in range(len(ACTORS))]
    joining = vectors.vectors()["joining"]
    invite = Invite.parse(joining["code"])
    place = HubLocation("[::1]:1", "ca:x", vectors.ROOT_KEY, (), invite, vectors.HUB.chain).signed(vectors.HUB.key)
    codes = invite, LinkInvite(*msgspec.structs.astuple(invite), "acme"), place
    packed = [from_text(code.code[4:])[:-4] for code in codes]
    return [*packed, joining["code"].encode(), json.dumps(joining["request"]).encode(), vectors.AGENT.chain.encode()]


def _example(kind, name="", whole=False):
    if name in _TYPICAL:
        return _TYPICAL[name]
    match kind:
        case inspect.Metadata():
            return _example(kind.type, name, whole)
        case inspect.UnionType():
            return _example(kind.types[0], name, whole)
        case inspect.StructType():
            fields = {one.name: _example(one.type, one.name, whole) for one in kind.fields if whole or one.required}
            return fields | ({kind.tag_field: kind.tag} if kind.tag else {})
        case inspect.CollectionType():
            return [_example(kind.item_type, "", whole)]
        case inspect.LiteralType():
            return kind.values[0]
        case inspect.StrType():
            return vectors.ROOT_KEY if kind.pattern else "word"
        case inspect.BoolType():
            return True
        case inspect.IntType() | inspect.FloatType():
            return 1
    return {}


def with_awkward_value(text, random):
    """Puts an awkward value somewhere in a JSON document. Raises ValueError if it is none."""
    root = [json.loads(text)]
    places, containers = [], [root]
    for container in containers:
        for key in container if isinstance(container, dict) else range(len(container)):
            places.append((container, key))
            if isinstance(container[key], dict | list):
                containers.append(container[key])
    container, key = random.choice(places)
    container[key] = "NESTED" if random.random() < 0.1 else random.choice(_AWKWARD)
    depth = random.choice([64, 65, 500, 800, 950, 2000])
    return json.dumps(root[0], separators=(",", ":")).replace('"NESTED"', "[" * depth + "]" * depth).encode()
