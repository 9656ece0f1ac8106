"""What a run has spent, against its caps."""

import asyncio

from squadbus.supervisor.launch import Budget
from squadbus.supervisor.usage import Usage, overspent
from squadbus.work.settings import Settings
from squadbus.work.store import RunRecord


class Spending:
    """`excess` says which cap is reached, once one is."""

    def __init__(self, settings: Settings, record: RunRecord) -> None:
        self.total = record.usage
        self.excess: str | None = None
        self.is_spent = asyncio.Event()
        self._settings, self._record = settings, record
        self._judge()

    def add(self, task: str, usage: Usage, uncounted_seconds: float = 0) -> None:
        self._record.spent[task] = self._record.spent.get(task, Usage()).plus(usage)
        self._record.uncounted_seconds += uncounted_seconds
        self.total = self.total.plus(usage)
        self._judge()

    def _judge(self) -> None:
        settings, whose = self._settings, "whose vendors do not report what they use"
        if excess := overspent(self.total, Budget(usd=settings.budget)):
            self.excess = f"The run has {excess}."
        elif self.total.uncounted >= settings.uncounted_turns:
            self.excess = f"The run has had {settings.uncounted_turns} turns of agents {whose}."
        elif self._record.uncounted_seconds >= settings.uncounted_hours * 3600:
            self.excess = f"The run has had {settings.uncounted_hours:g} hours of agents {whose}."
        if self.excess:
            self.is_spent.set()
