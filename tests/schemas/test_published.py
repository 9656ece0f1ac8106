"""What is published is what the code does."""

import json

import msgspec
import pytest
from jsonschema import Draft202012Validator

from schemas.catalog import ROOT, actions, frame_bodies, refusals
from schemas.generate import PROTOCOL_PAGE, generated
from schemas.tables import TABLES
from squadbus import Refused
from squadbus.bus.rpc.calls import result_type
from squadbus.bus.wire.frames import Frame, Trust
from squadbus.bus.wire.history import Search
from squadbus.bus.wire.mail import MAIL_FRAME
from squadbus.control import handoff_actions as work
from squadbus.control.core.transaction import command, question
from squadbus.control.squad_actions import GetHealth, GetStatus
from squadbus.identity.invites import Invite, JoinRequest
from squadbus.presence.model import Who
from tests.squad import unique

SCHEMA = json.loads((ROOT / "schemas" / "wire.json").read_text())
VECTORS = json.loads((ROOT / "schemas" / "vectors.json").read_text())
TRUST = Trust(VECTORS["keys"]["root"]["public"])


def validator(name):
    return Draft202012Validator(SCHEMA | {"$ref": f"#/$defs/{name}"})


def as_sent(value):
    return json.loads(msgspec.json.encode(value))


def test_nothing_has_drifted():
    stale = [path.name for path, text in generated().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "Run `python -m schemas`, and see whether the prose of docs/reference/protocol.md still holds."


def test_nothing_is_left_out():
    assert {*command, *question} <= set(actions().values())
    promised = "already_claimed nothing_to_claim stale_fence paused request_id_reused not_operator unknown_recipient"
    assert {*promised.split(), "too_large", "unknown_action", "expired"} <= set(refusals())
    assert all(f"<!-- generated: {name} -->" in PROTOCOL_PAGE.read_text(encoding="utf-8") for name in TABLES)


def test_the_schema_is_valid_and_portable():
    Draft202012Validator.check_schema(SCHEMA)
    assert r"\\A" not in json.dumps(SCHEMA)


@pytest.mark.parametrize("vector", VECTORS["frames"], ids=lambda vector: vector["kind"])
def test_good_frames_open_and_fit_their_schema(vector):
    decoder = msgspec.json.Decoder(Frame[frame_bodies()[vector["kind"]]])
    assert TRUST.open(vector["wire"].encode(), vector["subject"], decoder)[1].address == vector["sender"]
    body, schema = json.loads(vector["wire"])[1], validator(f"frame.{vector['kind']}")
    schema.validate(body)
    assert not schema.is_valid(body | {"session": "NOT A SESSION"})
    assert not schema.is_valid(body | {"unknown": 1})


@pytest.mark.parametrize("vector", VECTORS["refused"], ids=lambda vector: vector["why"])
def test_bad_frames_are_refused(vector):
    with pytest.raises(Refused) as refusal:
        TRUST.open(vector["wire"].encode(), vector["subject"], MAIL_FRAME)
    assert refusal.value.code == vector["code"]


def test_the_joining_vector():
    joining = VECTORS["joining"]
    assert Invite.parse(joining["code"]).login.jwt == joining["lobby_jwt"]
    assert msgspec.convert(joining["request"], JoinRequest).is_proven()
    validator("join.request").validate(joining["request"])


async def test_a_real_hubs_answers_fit_their_schemas(squad):
    async def checked(action):
        name = f"{action.service}.{action.__struct_config__.tag}"
        validator(f"action.{name}").validate(as_sent(action))
        reply = await agent.caller.finish(agent.caller.start(action))
        assert reply.code is None, reply.message
        validator(f"result.{name}").validate(json.loads(bytes(reply.result)))
        return msgspec.json.decode(reply.result, type=result_type(type(action)))

    async with squad.alice.connect(unique("agent")) as agent:
        await agent.history(limit=1)  # waits until the index is ready
        offered = await checked(work.Offer("Fit", data={"a": [1]}, to=agent.name))
        grant = await checked(work.Claim(offered.id))
        await checked(work.Renew(grant.id, grant.fence))
        await checked(GetStatus())
        await checked(work.Complete(grant.id, grant.fence, "Fits"))
        for action in (work.Show(grant.id), work.ListHandoffs(limit=5), Who(limit=5), GetHealth(), Search(limit=5)):
            await checked(action)
