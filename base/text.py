"""Showing a peer's text to a person. It stays text: nothing in it can drive the terminal or reorder a line."""

import re

_UNSAFE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff"
UNSAFE_CHARACTER = re.compile(f"[{_UNSAFE}]")


def printable(text: str) -> str:
    """Line breaks and tabs are kept. Other control characters are spelled out, as in `\\x1b`."""
    return UNSAFE_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return printable(text).replace("\n", " ⏎ ").replace("\t", " ")


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
