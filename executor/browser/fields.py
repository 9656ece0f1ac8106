"""What a page offers, as the scripts in static/ describe it."""

from typing import Literal

import msgspec

Zone = Literal["main", "dialog", "margin", "cookies"]  # the margin is the page's header, footer, menu and search
FieldIdentity = tuple[int, str, str, int]


class Option(msgspec.Struct, frozen=True):
    label: str
    element: int
    selected: bool = False


class Field(msgspec.Struct, frozen=True):
    element: int
    kind: Literal[
        "text", "select", "combobox", "radio", "checkbox", "file", "password", "segment", "slider", "calendar"
    ]
    names: tuple[str, ...]  # all that a person might call it, the best first
    group: str = ""
    section: str = ""
    name: str = ""
    type: str = ""
    hint: str = ""  # its placeholder, or the kinds of file that it accepts
    required: bool = False
    enabled: bool = True
    typable: bool = True
    plain: bool = True  # false for the input behind a drop zone, which keeps even a file that the zone turns down
    value: str = ""
    longest: int = -1
    complaint: str = ""  # the browser's
    flagged: str = ""  # the page's own complaint
    options: tuple[Option, ...] = ()
    zone: Zone = "main"
    form: int = -1
    frame: int = 0
    occurrence: int = 1

    @property
    def label(self) -> str:
        return self.names[0]

    @property
    def full_label(self) -> str:
        return f"{self.group} / {self.label}" if self.group else self.label

    @property
    def identity(self) -> FieldIdentity:
        """What stays the same about a field when the page draws it anew."""
        return self.frame, self.kind, self.full_label, self.occurrence

    @property
    def is_empty(self) -> bool:
        return self.value.strip() in (("", "no") if self.kind == "checkbox" else ("",))


class Button(msgspec.Struct, frozen=True):
    element: int
    label: str
    submits: bool = False
    enabled: bool = True
    link: bool = False
    zone: Zone = "main"
    form: int = -1
    frame: int = 0


class Survey(msgspec.Struct):
    fields: list[Field] = []
    buttons: list[Button] = []
    captcha: bool = False
    text: str = ""
    steps_follow: bool = False
