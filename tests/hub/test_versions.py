"""What one version of squadbus stored, as another finds it."""

import json
from typing import Literal

import msgspec
import pytest

from squadbus import Refused
from squadbus.base.files import read_json, write_json
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.hub.setup.stream_layout import ensure_streams, shared_streams


class Plain(msgspec.Struct, forbid_unknown_fields=True):
    name: str


class Second(msgspec.Struct):
    version: Literal[1, 2]
    name: str


@pytest.mark.parametrize(("value", "newest"), [(Plain("a"), 1), (Second(2, "a"), 2)])
def test_a_file_has_a_version_and_one_that_is_too_new_is_not_called_damaged(tmp_path, value, newest):
    write_json(path := tmp_path / "file.json", value)
    assert json.loads(path.read_text()) == {"version": newest, "name": "a"}
    assert read_json(path, type(value)) == value
    path.write_text(json.dumps({"version": newest + 1, "names": ["a"]}))
    with pytest.raises(Refused, match=r"Upgrade squadbus.*file_too_new"):
        read_json(path, type(value))
    for damaged in ('{"version": 1, "name": 7}', '{"version": "1"}', "[]", '{"version": 1, "na'):
        path.write_text(damaged)
        with pytest.raises(Refused, match="damaged_file"):
            read_json(path, type(value))


def test_a_file_without_a_version_is_the_first(tmp_path):
    (path := tmp_path / "file.json").write_text('{"name": "a"}')
    assert read_json(path, Plain) == Plain("a")


async def test_a_stream_takes_new_settings_and_keeps_its_messages(squad):
    async with squad.alice.connect("poster") as poster, Connection(squad.folder.endpoint()) as connection:
        await poster.send("#versions", "kept")
        before = await streams.manage(connection, "STREAM.INFO.CHANNELS")
        await streams.manage(connection, "STREAM.UPDATE.CHANNELS", before["config"] | {"allow_atomic": False})
        await ensure_streams(connection, shared_streams())
        after = await streams.manage(connection, "STREAM.INFO.CHANNELS")
        assert after["config"]["allow_atomic"] and after["state"]["messages"] >= before["state"]["messages"] > 0
