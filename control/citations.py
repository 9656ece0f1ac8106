"""How evidence is named, by clients and by the rules alike: `KIND:REF`."""

import re
from typing import cast, get_args

from squadbus.base.errors import Refused
from squadbus.control.rows import EvidenceKind

KINDS = get_args(EvidenceKind)
HASHES = {"commit": re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}"), "file": re.compile(r"[0-9a-f]{64}")}


def split_citation(citation: str) -> tuple[EvidenceKind, str]:
    kind, _, reference = citation.partition(":")
    if kind not in KINDS or not reference:
        raise Refused("bad_evidence", f"Write {citation[:80]!r} as KIND:REF, where KIND is one of {', '.join(KINDS)}.")
    return cast(EvidenceKind, kind), reference
