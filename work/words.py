"""Reads an agent's last words: whether they ask something, declare a result, or give a verdict."""

import re

_DECORATION = " \t*_`\"')>#"
_RESULT = re.compile(r"^[ \t>*_#`-]*RESULT[*_`]*:[*_`]*\s*(\S.*)", re.M | re.S)
_VERDICT = re.compile(
    r"^[ \t>*_#`-]*(?:final )?verdict[*_`]*\s*[:-]?[\s*_`]*(approve|(?:request(?:ed)?[ _-])?changes|reject)",
    re.I | re.M,
)
_CHOICE = re.compile(r"\s*([-*•]|\(?(\d+|[a-zA-Z])[.)]|\**Option\b)\s*\S|\s{2,}\S")
_REQUEST_FOR_ANSWER = re.compile(r"^(please )?(let me know|tell me|confirm|once you)\b", re.I)
# Models end finished work by offering more. That needs no answer.
_OFFER = re.compile(
    r"\b(anything|something) else\b|\bany (other|further|more)\b"
    r"|^(would you( also)? like|(do you )?want) me to\b(?!.*\b(or|proceed|continue|go ahead)\b)"
    r"|^(shall|should) I also\b",
    re.I,
)


def declared_result(words: str) -> str | None:
    match = _RESULT.search(words)
    return match[1].strip() if match else None


def ends_in_question(words: str) -> bool:
    """A question may be followed by its choices, and by a request to answer it."""
    lines = [line for line in words.splitlines() if line.strip()]
    while lines:
        line = lines.pop()
        sentences = re.split(r"(?<=[.!?])\s+", line.strip(_DECORATION))
        if len(sentences) > 1 and _REQUEST_FOR_ANSWER.match(sentences[-1]):
            sentences.pop()
        if (last := sentences[-1].strip(_DECORATION)).endswith(("?", "\N{FULLWIDTH QUESTION MARK}")):
            return not _OFFER.search(last)
        if not _CHOICE.match(line) and not _REQUEST_FOR_ANSWER.match(last):
            break
    return False


def is_approval(words: str) -> bool | None:
    """By the last verdict. None if there is none."""
    verdicts = _VERDICT.findall(words)
    return verdicts[-1].lower() == "approve" if verdicts else None


def without_verdict(words: str) -> str:
    """A line that goes on to give the reason stays."""
    lines = words.splitlines()
    return "\n".join(line for line in lines if not (_VERDICT.match(line) and len(line.split()) <= 4)).strip()
