"""Tokens and their cost. A price that is not known stays unknown."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import reduce
from itertools import islice

import msgspec

from squadbus.supervisor.launch import Budget
from squadbus.vendors.transcripts import Spend as Spend

UNPRICED_TOKENS_PER_USD = 200_000


def dollars(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 0.01 else f"${amount:.2f}"


class Usage(msgspec.Struct, frozen=True):
    """`usd` covers only the tokens with a known price: with any others, the true cost is unknown."""

    input_tokens: int = 0
    output_tokens: int = 0
    unpriced_tokens: int = 0
    usd: float = 0
    uncounted: int = 0  # How many stretches of work, such as turns, left no record of their tokens.

    def __bool__(self) -> bool:
        return bool(self.tokens or self.usd or self.uncounted)

    def __str__(self) -> str:
        if self.uncounted and not self.tokens:
            return f"an unknown number of tokens, cost {self.cost}"
        return f"{'at least ' if self.uncounted else ''}{self.tokens:,} tokens, cost {self.cost}"

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def cost(self) -> str:
        if not self.unpriced_tokens and not self.uncounted:
            return dollars(self.usd)
        return f"{dollars(self.usd)} + unknown" if self.usd else "unknown"

    def plus(self, other: "Usage", share: float = 1) -> "Usage":
        return Usage(
            self.input_tokens + round(other.input_tokens * share),
            self.output_tokens + round(other.output_tokens * share),
            self.unpriced_tokens + round(other.unpriced_tokens * share),
            self.usd + other.usd * share,
            self.uncounted + math.ceil(other.uncounted * share),
        )

    def minus(self, other: "Usage") -> "Usage":
        """Never below zero, and with no crumbs left by rounding."""
        rest = self.plus(other, -1)
        return Usage(*(max(0, round(count, 9)) for count in msgspec.structs.astuple(rest)))


class Span(msgspec.Struct, frozen=True):
    """A time during which an agent owned a handoff."""

    handoff: str
    start: float
    end: float | None = None


def price(spend: Spend) -> Usage:
    if not spend.input and not spend.output and spend.usd is None:
        return Usage(uncounted=1)
    usd = _list_price(spend) if spend.usd is None else spend.usd
    return Usage(spend.input, spend.output, spend.input + spend.output if usd is None else 0, usd or 0)


def _list_price(spend: Spend) -> float | None:
    import genai_prices  # Loading its table takes a while, and most commands never need it.

    tokens = genai_prices.Usage(
        input_tokens=spend.input,
        output_tokens=spend.output,
        cache_read_tokens=spend.cache_read,
        cache_write_tokens=spend.cache_write,
        cache_write_1h_tokens=spend.cache_write_1h,
    )
    try:
        when = datetime.fromtimestamp(spend.at, UTC) if spend.at else None
        listed = genai_prices.calc_price(tokens, spend.model, genai_request_timestamp=when).total_price
        return float(listed) * spend.price_factor
    except (LookupError, ValueError):
        return None


def overspent(usage: Usage, budget: Budget) -> str | None:
    """How the budget is spent, if it is. A cap in dollars also bounds tokens that have no price."""
    if budget.tokens and usage.tokens >= budget.tokens:
        return f"used {usage.tokens:,} tokens of a budget of {budget.tokens:,}"
    if budget.usd and usage.usd >= budget.usd:
        return f"spent {usage.cost} of a budget of {dollars(budget.usd)}"
    if budget.usd and not budget.tokens and usage.usd + usage.unpriced_tokens / UNPRICED_TOKENS_PER_USD >= budget.usd:
        return (
            f"used {usage.unpriced_tokens:,} tokens of unknown price, all that a budget of {dollars(budget.usd)} allows"
        )
    return None


class Meter:
    """Vendors write one reply several times as it grows, so each reply counts once, at its last size."""

    def __init__(self, since: float) -> None:
        self._since = since  # A resumed transcript also holds what earlier processes spent.
        self._replies: dict[str, tuple[Spend, Usage]] = {}
        self._sum = self._vendors_total = Usage()
        self._totals: Sequence[Spend] = ()

    @property
    def total(self) -> Usage:
        return self._vendors_total if self._prefers_vendor else self._sum

    @property
    def has_replies(self) -> bool:
        return bool(self._replies)

    @property
    def _prefers_vendor(self) -> bool:
        """Its own total also has the calls that are in no transcript, but can be older than the last reply."""
        ours, theirs = self._sum, self._vendors_total
        return theirs.tokens > ours.tokens or (0 < theirs.tokens == ours.tokens and self._is_vendor_priced)

    @property
    def _is_vendor_priced(self) -> bool:
        return all(spend.usd is not None for spend in self._totals)

    def has_lost_count(self, replies: int) -> bool:
        """Whether none of the latest replies, up to that many, had its usage recorded."""
        latest = list(islice(reversed(self._replies.values()), replies))
        return bool(latest) and all(usage.uncounted for _, usage in latest)

    def record(self, spends: Mapping[str, Spend]) -> None:
        for reply, spend in spends.items():
            earlier, counted = self._replies.get(reply, (None, Usage()))
            if spend.at >= self._since and spend != earlier:
                usage = price(spend)
                self._replies[reply] = spend, usage
                self._sum = self._sum.plus(counted, -1).plus(usage)

    def prefer(self, totals: Sequence[Spend], model: str | None = None) -> None:
        """The vendor's own sums. `model` stands in where they name none."""
        if totals != self._totals:
            named = (msgspec.structs.replace(spend, model=spend.model or model or "") for spend in totals)
            self._totals, self._vendors_total = totals, reduce(Usage.plus, map(price, named), Usage())

    def by_handoff(self, spans: Sequence[Span]) -> dict[str, Usage]:
        """A reply is shared equally by the handoffs that the agent owned at the time."""
        result: dict[str, Usage] = {}
        upcoming, owned = sorted(spans, key=lambda span: -span.start), list[Span]()
        for spend, usage in sorted(self._replies.values(), key=lambda reply: reply[0].at) if spans else ():
            while upcoming and upcoming[-1].start <= spend.at:
                owned.append(upcoming.pop())
            owned = [span for span in owned if span.end is None or spend.at <= span.end]
            for span in owned:
                result[span.handoff] = result.get(span.handoff, Usage()).plus(usage, 1 / len(owned))
        if not self._prefers_vendor or not self._sum.tokens:
            return result
        by_cost = self._sum.usd and not self._sum.unpriced_tokens
        return {
            handoff: Usage().plus(self.total, part.usd / self._sum.usd if by_cost else part.tokens / self._sum.tokens)
            for handoff, part in result.items()
        }
