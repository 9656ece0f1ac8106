"""Verifying history: on a running hub, or offline in a file that `export` wrote."""

import os
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from squadbus.bus.wire.export import ExportPage
from squadbus.control.audit.past import SCRATCH
from squadbus.control.audit.verifier import Verdict, Verifier
from squadbus.control.service.archive import Archive

Progress = Callable[[int, int], None]  # how much is done, and of how much

_LONGEST_LINE = 16 * 1024 * 1024  # twice what the server stores


async def verify_pages(pages: AsyncIterator[ExportPage], root: str) -> Verdict:
    with closing(Archive(SCRATCH)) as archive:
        verifier = Verifier(root, archive)
        async for page in pages:
            if not all(verifier.feed(bytes(line)) for line in page.lines):
                return verifier.finish(was_stopped=True)
        return verifier.finish()


def verify_file(path: str | os.PathLike[str], root: str, progress: Progress | None = None) -> Verdict:
    """`root` is the squad's root public key. Get it from somewhere other than the file's sender."""
    with Path(path).open("rb") as file, closing(Archive(SCRATCH)) as archive:
        verifier, done, size = Verifier(root, archive), 0, os.fstat(file.fileno()).st_size
        for number, line in enumerate(iter(partial(file.readline, _LONGEST_LINE), b"")):
            done += len(line)
            if (line := line.removeprefix(BOM_UTF8).strip()) and not verifier.feed(line):
                return verifier.finish(was_stopped=True)
            if progress is not None and number % 1000 == 0:
                progress(done, size)
        return verifier.finish()
