"""A progress bar for long work."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from squadbus.cli.output import Output


@contextmanager
def progress_bar(out: Output, label: str) -> Iterator[Callable[[int, int], None]]:
    """Call what it gives with how much is done, and of how much."""
    with click.progressbar(length=100, label=label, file=sys.stderr, hidden=out.as_json) as bar:
        yield lambda done, total: bar.update(100 * done // max(total, 1) - bar.pos)
        bar.update(100 - bar.pos)
