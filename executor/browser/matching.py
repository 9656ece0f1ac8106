"""Which of a job's answers belongs in which field, and which option it means. No I/O.

A wrong guess would be reported as READY, so a key must say the same as a label, not merely overlap with it.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache

from squadbus.executor.browser.fields import Field, FieldIdentity
from squadbus.executor.browser.job import Answer

Words = tuple[str, ...]

NUMBERING = re.compile(r"^\s*\d+\s*[.)]\s+")
REQUIREMENT_NOTE = re.compile(r"\((required|optional)\)|[-,\u2013]\s*(required|optional)\W*$|\*\s*required")
ASIDE = re.compile(r"\([^)]*\)|\[[^\]]*\]")
EXPLANATION = re.compile(r"[?:*]\s|\.\s|,\s(?=e\.g|if\b|such as|max|in\b)|\s[-\u2013\u2014]\s")
ALTERNATIVES = re.compile(r"/|\bor\b")
REPETITION = re.compile(r"^(confirm|repeat|re-?enter|re-?type|verify)\s+", re.IGNORECASE)
FILLER = frozenset({"a", "an", "the", "your", "please", "enter", "select", "choose", "provide", "what", "is", "s"})
FILE_FILLER = frozenset({"upload", "attach", "add", "file", "files", "here", "drag", "drop", "and", "n", "to", "click"})
SYNONYMS = {
    r"e-mail": "email",
    r"email address": "email",
    r"(tele)?phone( number)?": "phone",
    r"surname|family name": "last name",
    r"given name|forename": "first name",
    r"resume|curriculum vitae": "cv",
    r"(zip|postal|post) ?code": "postcode",
    r"covering letter": "cover letter",
    r"(?<=linkedin)( profile)?( url)?": "",
}
YES = frozenset({"yes", "true", "on", "1"})
NO = frozenset({"no", "false", "off", "0", ""})


def fold(text: str) -> str:
    """Without case, accents and spare white space."""
    letters = (char for char in unicodedata.normalize("NFKD", text.casefold()) if not "\u0300" <= char <= "\u036f")
    return " ".join("".join(letters).replace("\u2019", "'").split())


@lru_cache(maxsize=4096)
def words(label: str) -> Words:
    return tuple(re.findall(r"\w+[+#]*", REQUIREMENT_NOTE.sub("", NUMBERING.sub("", fold(label)))))


def as_texts(answer: Answer) -> tuple[str, ...]:
    if isinstance(answer, bool):
        return ("yes" if answer else "no",)
    return answer if isinstance(answer, tuple) else (str(answer),)


@lru_cache(maxsize=4096)
def _gist(label: str, is_file: bool) -> Words:
    plain = fold(label)
    for spellings, usual in SYNONYMS.items():
        plain = re.sub(rf"\b(?:{spellings})\b", usual, plain)
    return tuple(word for word in words(plain) if word not in FILLER and not (is_file and word in FILE_FILLER))


def _shortenings(label: str) -> Iterator[str]:
    """ "Resume/CV (PDF). At most 5 MB" is also "Resume/CV", "Resume" and "CV"."""
    yield (bare := ASIDE.sub(" ", NUMBERING.sub("", label)))
    yield (head := EXPLANATION.split(bare)[0])
    if all(len(part.split()) <= 2 for part in ALTERNATIVES.split(head)):
        yield from ALTERNATIVES.split(head)


def _readings(field: Field) -> Iterator[tuple[int, Words]]:
    """Each way to name the field, with how far it strays from the label."""
    is_file = field.kind == "file"
    for heading in filter(None, (field.group, field.section)):
        yield 0, words(f"{heading} {field.label}")
        yield 2, _gist(ASIDE.sub(" ", f"{heading} {field.label}"), is_file)
    for index, name in enumerate(field.names):
        lesser = 3 if index else 0
        yield 1 + lesser, words(name)
        yield 2 + lesser, _gist(name, is_file)
        yield from ((3 + lesser, _gist(short, is_file)) for short in _shortenings(name))
    if field.kind == "checkbox":  # Its label is a sentence, of which people quote the start.
        yield from ((7, words(field.label)[:length]) for length in range(2, len(words(field.label))))
    elif is_file:
        yield from ((7, (word,)) for name in field.names for word in _gist(name, True) if word == "cv")


def assign(fields: Sequence[Field], answers: Collection[str], uploads: Collection[str]) -> dict[FieldIdentity, str]:
    """The key for each field that is beyond doubt. Where two fit equally well, neither is taken."""
    keys: dict[tuple[bool, Words], set[tuple[int, str]]] = defaultdict(set)
    for is_file, named in ((False, answers), (True, uploads)):
        for key in named:
            keys[is_file, words(key)].add((0, key))
            keys[is_file, _gist(key, is_file)].add((1, key))
            for part in ALTERNATIVES.split(key) if is_file else ():
                keys[is_file, _gist(part, is_file)].add((2, key))
    fits: dict[int, set[tuple[FieldIdentity, str]]] = defaultdict(set)
    for field in fields:
        for distance, reading in _readings(field):
            for further, key in keys.get((field.kind == "file", reading), ()) if reading else ():
                fits[distance + further].add((field.identity, key))
    assigned: dict[FieldIdentity, str] = {}
    settled: set[object] = set()
    for distance in sorted(fits):
        pairs = [pair for pair in fits[distance] if settled.isdisjoint(pair)]
        counts = Counter(one for pair in pairs for one in pair)
        assigned |= {identity: key for identity, key in pairs if counts[identity] == counts[key] == 1}
        settled.update(counts)
    files = [field for field in fields if field.kind == "file"]
    if len(files) == len(uploads) == 1 and files[0].identity not in assigned and _is_nameless(files[0]):
        assigned[files[0].identity] = next(iter(uploads))
    return assigned


def _is_nameless(field: Field) -> bool:
    plain = {"or", "browse", "some", "them", "it", "pdf", "doc", "docx", "document", "documents", "attachment"}
    return set(_gist(ASIDE.sub(" ", field.label), True)) <= plain


@lru_cache(maxsize=4096)
def _group_readings(group: str) -> set[Words]:
    return {_gist(short, False) for short in (group, *_shortenings(group))}


def names_group(key: str, group: str) -> bool:
    """Whether `key` is this question, which stands above some check boxes."""
    return _gist(key, False) in _group_readings(group)


def repeats(field: Field, key: str) -> bool:
    """Such as "Confirm email"."""
    return bool(REPETITION.match(field.label)) and _gist(REPETITION.sub("", field.label), False) == _gist(key, False)


def match_option(labels: Sequence[str], answer: str) -> str | None:
    """Punctuation counts here: "< 5" is not "> 5"."""
    wanted = fold(answer)
    same = YES if wanted in YES - {"1"} else NO if wanted in NO - {"0", ""} else {wanted}

    def bare(label: str) -> str:
        """Without a flag, a dialling code or an aside."""
        return fold(re.sub(r"[\U0001f1e6-\U0001f1ff]|(?<=\s)\+\d+\s*$", "", ASIDE.sub("", label)))

    tests = (
        lambda label: label == answer,
        lambda label: fold(label) == wanted,
        lambda label: fold(label) in same - {"0", "1", ""} or bare(label) == wanted,
        lambda label: re.split(r",|\s[-\u2013\u2014]\s", fold(label))[0] == wanted,
        lambda label: fold(label) in (f'create "{wanted}"', f'add "{wanted}"'),
    )
    for fits in tests:
        if found := set(filter(fits, labels)):
            return found.pop() if len(found) == 1 else None
    return None
