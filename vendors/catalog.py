"""Finds the vendors, and the parts that each of them has.

A vendor is a package in this folder, named as on the command line. Its `__init__` defines `VENDOR`. Each other module
is one optional part, and defines one object under its own name in capitals: `claude/hooks.py` defines `HOOKS`. The
module of the same name in this folder has that part's contract, and a `Parts` mapping of all who implement it.
"""

import os
from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar, cast

Part = TypeVar("Part")


class Vendor(NamedTuple):
    name: str
    title: str
    program: str  # the command that a person types
    tested_version: str | None  # None if squadbus knows it only from its documentation


class Folder(NamedTuple):
    """Where a vendor keeps its files: in `default` under the person's home, unless `variable` names another place."""

    variable: str
    default: str
    below: str = ""  # the vendor's own part of that place

    def __call__(self, environment: Mapping[str, str] = os.environ) -> Path:
        home = environment.get("HOME") or Path.home()
        return Path(environment.get(self.variable) or Path(home, self.default), self.below).absolute()


class Parts(Mapping[str, Part], Generic[Part]):
    """One part of every vendor that has it, by vendor name. A module is imported when it is first asked for."""

    def __init__(self, module: str, attribute: str | None = None) -> None:
        self._module, self._attribute = module, attribute or module.upper()
        self._names = sorted(path.parent.name for path in Path(__file__).parent.glob(f"*/{module}.py"))

    def __getitem__(self, name: str) -> Part:
        if name not in self._names:
            raise KeyError(name)
        module = f"{__package__}.{name}.{self._module}".removesuffix(".__init__")
        return cast(Part, getattr(import_module(module), self._attribute))

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


VENDORS = Parts[Vendor]("__init__", "VENDOR")
