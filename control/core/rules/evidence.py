"""What counts as evidence. The hub checks its kind, form and claim. The SDK, which has the files, reads it."""

from collections.abc import Iterable

from squadbus.base.errors import Refused
from squadbus.control.citations import HASHES, split_citation
from squadbus.control.core.transaction import Transaction
from squadbus.control.rows import Evidence, Handoff

MAX_EVIDENCE = 200


def with_evidence(txn: Transaction, handoff: Handoff, citations: Iterable[str]) -> tuple[Evidence, ...]:
    """The handoff's proof, with these added under its present claim."""
    current = {(one.kind, one.digest): one for one in handoff.proof if one.fence == handoff.fence}
    earlier = [one for one in handoff.proof if one.fence != handoff.fence]
    used = {_source(one) for one in earlier} | {one.digest for one in earlier}
    for citation in citations:
        new = _read(txn, handoff, citation)
        if _source(new) in used:
            raise Refused("stale_evidence", f"{citation} was given under another claim. Give evidence of your own.")
        current[new.kind, new.digest] = new
    if len(current) > MAX_EVIDENCE:
        raise Refused("too_large", f"A claim may give {MAX_EVIDENCE} pieces of evidence. Put them in an archive.")
    return (*earlier, *current.values())[-MAX_EVIDENCE:]


def require_evidence(handoff: Handoff, proof: tuple[Evidence, ...]) -> None:
    given = {one.kind for one in proof if one.fence == handoff.fence}
    if missing := [kind for kind in handoff.evidence if kind not in given]:
        stale = all(any(one.kind == kind for one in proof) for kind in missing)
        raise Refused(
            "stale_evidence" if stale else "missing_evidence",
            f"{handoff.id} needs evidence from your own claim: {', '.join(missing)}. "
            f"Give it as {missing[0]}:REF, or block the handoff and say why.",
        )


def _source(evidence: Evidence) -> str:
    """A rerun may give the very same screenshot, so an upload counts as new. A bare hash can only be repeated."""
    return evidence.attachment.location if evidence.attachment else evidence.digest


def _read(txn: Transaction, handoff: Handoff, citation: str) -> Evidence:
    kind, reference = split_citation(citation)
    attached = next((file for file in txn.attachments if file.sha256 == reference), None)
    if attached is not None and kind != "commit":
        if attached.size == 0 and txn.rules > 1:
            raise Refused("empty_evidence", f"{attached.name} is empty, so it shows nothing. Give the real output.")
        return Evidence(kind, reference, handoff.fence, txn.actor, attached)
    if kind in HASHES and HASHES[kind].fullmatch(reference):
        return Evidence(kind, reference, handoff.fence, txn.actor)
    wanted = "a full commit id" if kind == "commit" else "the SHA-256 of a file that is attached to this command"
    raise Refused("bad_evidence", f"{citation[:80]!r} must name {wanted}.")
