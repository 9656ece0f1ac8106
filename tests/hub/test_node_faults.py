import os

import pytest

from squadbus.base.errors import Refused
from squadbus.bus.nats.stream_info import Copy
from squadbus.hub.integrity.nodes import compare
from squadbus.hub.run.damaged_copy import CopyCheck, require_unmarked


def accused(stream="LEDGER", **nodes):
    return [fault.text.split()[0] for fault in compare({name: one and {stream: one} for name, one in nodes.items()})]


def test_a_node_is_at_fault_if_it_is_silent_or_has_a_hole():
    assert accused(a=Copy(40, 2), b=Copy(40, 14), c=None) == ["b", "c"]


def test_lagging_is_no_fault_and_accuses_nobody():
    assert accused(a=Copy(40, 12), b=Copy(40, 12), c=Copy(9, 0)) == []
    assert accused("COMMANDS", a=Copy(40, 12), b=Copy(40, 11)) == []


@pytest.fixture
def blocks(tmp_path):
    (tmp_path / "jetstream/system/_js_").mkdir(parents=True)
    (folder := tmp_path / "jetstream/account/streams/NOTES/msgs").mkdir(parents=True)
    made = [folder / f"{number}.blk" for number in (8, 9, 10)]
    for block in made:
        block.write_bytes(bytes(100))
    return made


def test_compacting_deleting_and_half_a_last_record_are_no_damage(tmp_path, blocks):
    check = CopyCheck(tmp_path, thorough=False)
    (tmp_path / "compacted").write_bytes(bytes(10))
    (tmp_path / "compacted").replace(blocks[0])
    blocks[1].unlink()
    os.truncate(blocks[2], 90)
    assert not check.mark_if_cut()
    assert [path.name for path in tmp_path.iterdir()] == ["jetstream"]


@pytest.mark.parametrize(("which", "thorough"), [(1, False), (2, True)])
def test_a_block_that_the_server_cut_keeps_the_node_out(tmp_path, blocks, which, thorough):
    check = CopyCheck(tmp_path, thorough=thorough)
    os.truncate(blocks[which], 90)
    assert check.mark_if_cut()
    with pytest.raises(Refused, match="copy of NOTES is damaged"):
        require_unmarked(tmp_path)


@pytest.mark.parametrize(
    ("stream", "clustered", "thorough", "checked"),
    [
        ("DIRECTORY", True, False, True),
        ("NOTES", True, False, False),
        ("NOTES", True, True, True),
        ("DIRECTORY", False, False, False),
    ],
)
def test_only_a_server_with_peers_is_made_to_cut_off_bad_records(
    tmp_path, blocks, stream, clustered, thorough, checked
):
    folder = blocks[0].parents[1].rename(blocks[0].parents[2] / stream)
    (summary := folder / "msgs/index.db").touch()
    if not clustered:
        (tmp_path / "jetstream/system/_js_").rmdir()
    CopyCheck(tmp_path, thorough=thorough)
    assert summary.exists() != checked


def test_the_only_server_is_never_kept_out(tmp_path, blocks):
    (tmp_path / "jetstream/system/_js_").rmdir()
    check = CopyCheck(tmp_path, thorough=False)
    os.truncate(blocks[0], 90)
    assert not check.mark_if_cut()
