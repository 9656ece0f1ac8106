"""What a person types to search. One rule holds for every list, and for records of any age.

Each word must begin a word of the item, "quoted words" must stand together, and a word after `-` must not be there.
"""

import re
import unicodedata
from collections.abc import Callable

import msgspec

from squadbus.bus.wire.history import Record

_TERM = re.compile(r'(-?)(?:"([^"]*)"?|(\S+))')
_WORD = re.compile(r"[^\W_]+")
_ACCENTS = re.compile("[\u0300-\u036f]")


class Query:
    def __init__(self, typed: str) -> None:
        terms = [(not minus, phrase or word) for minus, phrase, word in _TERM.findall(typed)]
        terms = [(wanted, term) for wanted, term in terms if _WORD.search(fold(term))]
        self.wanted = [term for wanted, term in terms if wanted]
        self._tests = [(wanted, _finder(term)) for wanted, term in terms]

    def __bool__(self) -> bool:
        return bool(self._tests)

    def matches(self, folded: str) -> bool:
        for wanted, find in self._tests:  # noqa: SIM110 (this runs for each of many thousand rows, on each key)
            if wanted is not bool(find(folded)):
                return False
        return True

    def leaves_out(self, folded: str) -> bool:
        return any(find(folded) for wanted, find in self._tests if not wanted)


def for_history(terms: list[str]) -> str | None:
    """The same terms, as the hub's search takes them."""
    return " ".join(f'"{term.replace(chr(34), " ").rstrip("* ")}*"' for term in terms) or None


def fold(text: str) -> str:
    """Without case or accents, as the hub's index has it."""
    return text.lower() if text.isascii() else _ACCENTS.sub("", unicodedata.normalize("NFD", text.lower()))


def words_of(record: Record) -> str:
    data = "" if record.data is None else msgspec.json.encode(record.data).decode()
    return fold(f"{record.sender} {record.to or ''} {record.text} {data}")


def _finder(term: str) -> Callable[[str], object]:
    first, *others = map(re.escape, _WORD.findall(fold(term)))
    # The look-behind comes second, because a pattern that starts with a literal is many times quicker.
    return re.compile(r"[\W_]+".join([rf"{first}(?<![^\W_]{first})", *others])).search
