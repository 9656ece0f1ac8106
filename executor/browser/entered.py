"""Recognises the answers and files that the page was given, in the requests that it makes. No I/O."""

import re
from base64 import b64encode, urlsafe_b64decode
from contextlib import suppress
from urllib.parse import unquote

from squadbus.executor.browser.job import Sent
from squadbus.executor.browser.requests import Request

BASE64 = re.compile(r"[\w+/-]{8,}", re.ASCII)
MARKUP = re.compile(r"</?\w[^<>]{0,200}>|&#?\w{1,8};")
SHORTEST_TELLING = 4
TELLING_CHARACTERS = 16
TELLING_DIGITS = 7
TELLING_FILE_START = 2000
LONGEST_SHOWN = 10_000


def normalized(text: str) -> str:
    """What is left of an answer however a page spaces, punctuates or marks it up."""
    return re.sub(r"[\W_]", "", MARKUP.sub("", text).casefold())


class Entered:
    def __init__(self) -> None:
        self._answers: set[str] = set()
        self._files: dict[str, list[str]] = {}

    def add_answer(self, text: str) -> None:
        if normalized(text) not in ("", "yes", "no"):
            self._answers.add(normalized(text))

    def add_file(self, name: str, content: bytes) -> None:
        """A CV holds its author's name and address, which must not make its upload look like the form's data."""
        self._files[name] = [content.decode(errors="replace"), b64encode(content).decode()] if content else []

    def answers_in(self, request: Request) -> set[str]:
        """Each in its normalized form."""
        values = [self._without_files(value or name, "") for name, value in request.fields]
        values += [_decoded(token) for value in values for token in BASE64.findall(value)]
        whole = {normalized(value) for value in values}
        text = " ".join(whole)
        for name in self._files:
            text = text.replace(normalized(name), " ")

        def is_in_text(answer: str) -> bool:
            # A phone number may gain or lose its country.
            telling = answer[-TELLING_DIGITS:] if answer.isdigit() else answer[:TELLING_CHARACTERS]
            return len(answer) >= SHORTEST_TELLING and telling in text

        return {answer for answer in self._answers if answer in whole or is_in_text(answer)}

    def has_file(self, request: Request, name: str) -> bool:
        starts = (content[:TELLING_FILE_START] for content in self._files[name])
        return request.streams or f'filename="{name}"' in request.body or any(one in request.body for one in starts)

    def show(self, request: Request) -> Sent:
        def shown(value: str) -> str:
            value = self._without_files(value, "(the file {})")
            rest = len(value) - LONGEST_SHOWN
            return f"{value[:LONGEST_SHOWN]} (and {rest} more characters)" if rest > 0 else value

        fields: dict[str, str] = {}
        for position, (name, value) in enumerate(request.fields, 1):
            fields[f"{name} (again, as field {position})" if name in fields else name] = shown(value)
        return Sent(request.method, request.address, fields)

    def _without_files(self, text: str, stand_in: str) -> str:
        for name, encodings in self._files.items():
            for content in encodings:
                text = text.replace(content, stand_in.format(name))
        return text


def _decoded(token: str) -> str:
    with suppress(ValueError):
        return unquote(urlsafe_b64decode(token + "==").decode(errors="replace"))
    return ""
