from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from squadbus.base.errors import Refused
from squadbus.supervisor.reports import Reporter
from squadbus.supervisor.store import Announcement, Store


async def test_a_report_outlasts_a_refusal_that_will_pass(tmp_path):
    store, agent = Store(tmp_path), Mock(note=AsyncMock(side_effect=[Refused("rate_limit", "Later"), None]))
    agent.session.me = SimpleNamespace(member="alice")
    store.post(Announcement("launch", "coder", {"id": "x", "process": {"pid": 7}}))
    reporter = Reporter(agent, store, "host")
    with pytest.raises(Refused):
        await reporter.tell_people()
    for step in (reporter.tell_people, reporter.tell_people, reporter.settle_work):
        await step()
    assert agent.note.await_count == 2
    assert not any(store.outbox.iterdir())
