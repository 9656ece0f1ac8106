"""Each generated file, as it should be."""

import json
import re
from pathlib import Path

from schemas.catalog import ROOT
from schemas.commands import command_reference
from schemas.json_schema import wire_schema
from schemas.tables import TABLES
from schemas.vectors import vectors

PROTOCOL_PAGE = ROOT / "docs" / "reference" / "protocol-tables.md"
_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def generated() -> dict[Path, str]:
    page = PROTOCOL_PAGE.read_text(encoding="utf-8")
    return {
        ROOT / "schemas" / "wire.json": _json(wire_schema()),
        ROOT / "schemas" / "vectors.json": _json(vectors()),
        ROOT / "docs" / "reference" / "commands.md": command_reference(),
        PROTOCOL_PAGE: _BLOCK.sub(lambda block: f"{block[1]}{TABLES[block[2]]()}\n{block[3]}", page),
    }


def _json(value: object) -> str:
    return json.dumps(value, indent=1) + "\n"
