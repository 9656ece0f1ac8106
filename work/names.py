"""Workers are named after their batch, as in `alice/shop-claude-1`, so that those of two runs never share a name."""


def name_stem(batch: str) -> str:
    return batch.partition("@")[0][:24]


def label_of(address: str, batch: str, own_member: str) -> str:
    """As short as is clear within one run: `claude-1`, or `bob/claude-1`."""
    return address.replace(f"/{name_stem(batch)}-", "/").removeprefix(f"{own_member}/")
