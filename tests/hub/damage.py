"""What a failing disk does to a stopped hub's files."""

import os
import shutil


def stream_folder(folder, name):
    (found,) = folder.path.glob(f"jetstream/*/streams/{name}")
    return found


def newest_block(folder, name):
    return max((stream_folder(folder, name) / "msgs").glob("*.blk"), key=lambda path: int(path.stem))


def flip(path, where):
    """One bit, at an offset or where these bytes first are."""
    content = bytearray(path.read_bytes())
    content[where if isinstance(where, int) else content.index(where)] ^= 1
    path.write_bytes(content)


def record_start(block, index):
    content, start = block.read_bytes(), 0
    for _ in range(index):
        start += int.from_bytes(content[start : start + 3], "little")
    return start


def flip_a_sequence(block, index):
    """A high bit of it, which nats-server meets by taking all memory."""
    flip(block, record_start(block, index) + 9)


def cut_short(folder, name, where):
    """Also without the server's own summary of the stream, as after a crash."""
    block = newest_block(folder, name)
    os.truncate(block, where if isinstance(where, int) else block.read_bytes().index(where))
    (block.parent / "index.db").unlink(missing_ok=True)


def delete_stream(folder, name):
    shutil.rmtree(stream_folder(folder, name))
