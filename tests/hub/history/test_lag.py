"""History under a load that does not let up."""

import asyncio
from contextlib import closing, nullcontext

from squadbus.base.tasks import stop
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire.frames import Trust
from squadbus.bus.wire.history import Search
from squadbus.hub.history import service
from squadbus.hub.history.index import Index
from squadbus.hub.history.questions import Questions
from tests.control.tabletop import Tabletop
from tests.squad import eventually


def test_a_question_that_is_asked_again_waits_only_for_what_came_before_its_first_asking():
    table, questions = Tabletop(), Questions()
    questions.add(first := table.request("bob", Search(), "same"), now=0)
    assert list(questions.overdue(now=1)) == []
    assert list(questions.overdue(now=4)) == [first]
    questions.add(again := table.request("bob", Search(), "same"), now=5)
    questions.add(table.request("bob", Search(), "a new question"), now=5)
    assert list(questions.ready(lambda _, asked: asked <= 2)) == [again]
    assert questions


async def test_history_stops_giving_way_once_it_is_far_behind(own_squad, monkeypatch):
    """This second service finds the bus always busy, and giving way would stop it after one frame."""
    index, folder = Index(), own_squad.folder
    settings = {"_BUSY_BYTES_PER_SECOND": -1, "_BUSY_SLICE_SECONDS": 0, "_REST_SECONDS": 3600}
    for name, value in (settings | {"_MOST_SECONDS_BEHIND": 1e-6}).items():
        monkeypatch.setattr(service, name, value)
    monkeypatch.setattr(service.database, "opened", lambda path: nullcontext(index))
    async with own_squad.alice.connect("a", presence=False) as a:
        for number in range(20):
            await a.send("alice", str(number))
    async with Connection(folder.endpoint(), "test") as connection:
        serving = asyncio.create_task(service.serve(folder, connection, Trust(folder.settings.root), lambda: None))
        try:
            await eventually(lambda: len(index.search(Search(kind="mail"), None).records) == 20)
        finally:
            await stop(serving)


def test_an_index_at_rest_keeps_no_write_ahead_log(tmp_path):
    with closing(Index(tmp_path / "index")) as index:
        index.save()
        assert (tmp_path / "index-wal").stat().st_size
        index.shrink()
        assert not (tmp_path / "index-wal").stat().st_size
