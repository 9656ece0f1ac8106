"""A member's name can be given out again, so in open rows one that has left is called `bob~ID`."""

import re


def former(address: str, member_id: str) -> str:
    """`bob/coder` becomes `bob~ID/coder`."""
    return re.sub(r"(?=[/@])|\Z", f"~{member_id}", address, count=1)


def has_left(address: str) -> bool:
    return "~" in address


def name_before_leaving(address: str) -> str:
    return re.sub(r"~\w+", "", address) if has_left(address) else address
