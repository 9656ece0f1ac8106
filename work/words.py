"""Reads an agent's last words: whether they ask something, declare a result, or give a verdict."""

import re

_DECORATION = " \t*_`\"')>#"
_RESULT = re.compile(r"^[ \t>*_#`-]*RESULT[*_`]*:[*_`]*\s*(\S.*)", re.M | re.S)
_VERDICT = re.compile(
    r"^[ \t>*_#`-]*(?:final )?verdict[*_`]*\s*[:-]?[\s*_`]*(approve|(?:request(?:ed)?[ _-])?changes|reject)"
    r"(?:e?d| requested)?[ \t*_`.!\"]*(.*)",
    re.I | re.M,
)
_CHOICE = re.compile(r"\s*([-*•]|\(?(\d+|[a-zA-Z])[.)]|\**Option\b)\s*\S|\s{2,}\S")
_REQUEST_FOR_ANSWER = re.compile(r"^(please )?(let me know|tell me|confirm|once you)\b", re.I)
# Models end finished work by offering more. That needs no answer.
_OFFER = re.compile(
    r"^((is there|do you need|would you like|need) )?anything else\b"
    r"|^((would you( also)? like|(do you )?want) me to|(shall|should) I)\b(?=.*\b(also|too|as well)\b)(?!.*\bor\b)"
    r"|^would you also like\b(?!.*\bor\b)",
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
    """By the last verdict. None if there is none, or if an approval comes with words that may qualify it."""
    verdict, rest = [("", ""), *_VERDICT.findall(words)][-1]
    if verdict.lower() == "approve":
        return None if re.search(r"\w", rest) else True
    return False if verdict else None


def without_verdict(words: str) -> str:
    """A line that goes on to give the reason stays."""
    lines = (line for line in words.splitlines() if not ((match := _VERDICT.match(line)) and not match[2]))
    return "\n".join(lines).strip()
