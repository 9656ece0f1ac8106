"""What one agent's process has spent, from whatever its vendor reports."""

import re
import time

from squadbus.supervisor.usage import Spend, Usage, price
from squadbus.vendors.acp import Metering
from squadbus.work.acp.calls import Json, table

Counts = tuple[int, int, int, int]  # tokens sent, received, read from the cache, and written to it
_NONE: Counts = (0, 0, 0, 0)


class Meter:
    def __init__(self, metering: Metering, usd_resumed: float = 0) -> None:
        """`usd_resumed` is what an earlier process had counted, and this one's figure may include."""
        self.model = ""
        self._metering = metering
        self._listed = Usage()  # at list prices
        self._cumulative = _NONE
        self.usd: float | None = None  # the vendor's own running figure, which is better
        self._usd_before = usd_resumed
        self._counted_turn = False
        self._has_begun = False

    @property
    def total(self) -> Usage:
        if self.usd is None or self.usd <= self._usd_before:
            return self._listed
        return Usage(self._listed.input_tokens, self._listed.output_tokens, usd=self.usd - self._usd_before)

    def begin_turn(self) -> None:
        if not self._has_begun and self.usd is not None:
            self._usd_before = self.usd  # A session that was loaded may tell what it cost before.
        self._has_begun, self._counted_turn = True, False

    def see(self, update: Json) -> None:
        cost = table(update.get("cost"))
        if cost.get("currency") == "USD" and isinstance(cost.get("amount"), int | float):
            self.usd = cost["amount"]
            if cost["amount"] < self._usd_before:  # It was killed before it had saved its figure.
                self._usd_before = 0
        meta = table(update.get("_meta"))
        if self._has_begun and self._metering == "chunks":
            self._add(_counts(table(meta.get("usage"))))
        elif not self._has_begun and "promptTokens" in meta:  # Vibe, of a session that was loaded
            self._cumulative = _counts(
                {"inputTokens": meta["promptTokens"], "outputTokens": meta.get("completionTokens")}
            )

    def end_turn(self, reply: Json) -> None:
        for used in table(table(reply.get("_meta")).get("quota")).get("model_usage") or ():
            self.model = str(table(used).get("model") or self.model)
        counts = _counts(table(reply.get("usage")))
        if self._metering == "cumulative" and any(counts):
            before, self._cumulative = self._cumulative, counts
            sent, received, read, written = (max(0, now - then) for now, then in zip(counts, before, strict=True))
            counts = sent, received, read, written
        self._add(counts)
        if not self._counted_turn or self._metering == "last_call":
            self._listed = self._listed.plus(Usage(uncounted=1))

    def _add(self, counts: Counts) -> None:
        if any(counts):
            model = re.sub(r"^.*/|[\[(].*$", "", self.model)  # as in provider/model, model[effort] or model(login)
            self._listed = self._listed.plus(price(Spend(model, time.time(), *counts)))
            self._counted_turn = True


def _counts(usage: Json) -> Counts:
    """Vendors differ on whether cached and thought tokens are part of input and output. The total settles it."""
    names = "totalTokens", "inputTokens", "outputTokens", "thoughtTokens", "cachedReadTokens", "cachedWriteTokens"
    numbers = (usage.get(name) for name in names)
    total, given, output, thought, read, written = (max(0, n) if isinstance(n, int) else 0 for n in numbers)
    sent = max(
        given + read + written if given + read + written + output <= total or not total else given, read + written
    )
    return sent, max(output + (0 if total else thought), total - sent), read, written
