"""Files on the hub, as encrypted chunks in one stream.

Any member may fetch any chunk, but the key is only in the message that the file travels with. A member can write only
under its own id and cannot delete, and readers take the first chunk on each subject, so a stored file never changes.
"""

import asyncio
import hashlib
import re
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from functools import partial

from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from squadbus.base.errors import Refused
from squadbus.base.tasks import stop
from squadbus.base.text import one_line
from squadbus.bus.nats import streams
from squadbus.bus.nats.streams import Stored
from squadbus.bus.session import Session
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Attachment
from squadbus.identity.keys import from_text, random_token, to_text

SENDER_HEADER = "Squadbus-Sender"  # whose storage budget a chunk counts against, within its member's
MAX_FILE_BYTES = 2 * 1024**3
CHUNK_BYTES = 256 * 1024
_CHUNKS_AT_ONCE = 4  # so that a distant hub does not cost a round trip for each

_DOMAIN = b"squadbus file 1\n"
_LOCATION = re.compile(r"([a-z0-9]{1,32})\.([a-z0-9]{1,32})")
_HEADER_BYTES = sodium.crypto_secretstream_xchacha20poly1305_HEADERBYTES


def chunk_subjects(attachment: Attachment) -> list[str]:
    """Every chunk but the last is full, so even an empty file has one."""
    location = _LOCATION.fullmatch(attachment.location)
    if location is None or attachment.size > MAX_FILE_BYTES:
        raise _damaged(attachment, "its reference is malformed")
    token, sender_id = location.groups()
    return [subjects.chunk(token, index, sender_id) for index in range(attachment.size // CHUNK_BYTES + 1)]


def check_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Refused("too_large", f"{name} is over the limit of {MAX_FILE_BYTES:,} bytes for a file. Split it.")


async def upload(session: Session, read: Callable[[int], bytes], name: str, media_type: str) -> Attachment:
    """Returns once every chunk is on disk. `read` gives fewer bytes than it is asked for only at the end."""
    token, sender_id = random_token(), session.me.member_id
    key = sodium.crypto_secretstream_xchacha20poly1305_keygen()
    state = sodium.crypto_secretstream_xchacha20poly1305_state()
    header = sodium.crypto_secretstream_xchacha20poly1305_init_push(state, key)
    digest, size = hashlib.sha256(), 0
    storing: deque[asyncio.Task[None]] = deque()
    try:
        while True:
            plain = await asyncio.to_thread(read, CHUNK_BYTES)
            subject = subjects.chunk(token, size // CHUNK_BYTES, sender_id)
            size += len(plain)
            check_size(name, size)
            digest.update(plain)
            sealed, header = header + sodium.crypto_secretstream_xchacha20poly1305_push(state, plain, _DOMAIN), b""
            attempt = partial(_store_chunk, session, subject, sealed)
            storing.append(asyncio.create_task(session.connection.patiently(attempt, session.patience)))
            is_last = len(plain) < CHUNK_BYTES
            while len(storing) >= (1 if is_last else _CHUNKS_AT_ONCE):
                await storing.popleft()
            if is_last:
                return Attachment(name, size, digest.hexdigest(), f"{token}.{sender_id}", to_text(key), media_type)
    finally:
        await stop(*storing)


async def _store_chunk(session: Session, subject: str, sealed: bytes) -> None:
    session.require_room()
    await streams.store(session.connection, subject, sealed, headers={SENDER_HEADER: session.me.address})


async def download(session: Session, attachment: Attachment) -> AsyncIterator[bytes]:
    """The file's bytes. Its last chunk comes only if the whole has the size and hash that the sender signed."""
    state = sodium.crypto_secretstream_xchacha20poly1305_state()
    digest, size = hashlib.sha256(), 0
    chunks = chunk_subjects(attachment)
    async with aclosing(_fetch_chunks(session, chunks)) as fetched:
        for subject in chunks:
            stored = await anext(fetched)
            if stored is None:
                message = f"This hub does not hold {one_line(attachment.name)}: it may have expired. Ask for it again."
                raise Refused("attachment_missing", message)
            sealed = stored.data
            try:
                if subject == chunks[0]:
                    header, sealed = sealed[:_HEADER_BYTES], sealed[_HEADER_BYTES:]
                    sodium.crypto_secretstream_xchacha20poly1305_init_pull(state, header, from_text(attachment.key))
                plain, _ = sodium.crypto_secretstream_xchacha20poly1305_pull(state, sealed, _DOMAIN)
            except (CryptoError, ValueError):
                raise _damaged(attachment, "its key does not open it") from None
            size += len(plain)
            digest.update(plain)
            is_whole = (size, digest.hexdigest()) == (attachment.size, attachment.sha256)
            if size > attachment.size or (subject == chunks[-1] and not is_whole):
                raise _damaged(attachment, "it is not the file that its size and hash describe")
            yield plain


async def _fetch_chunks(session: Session, chunks: list[str]) -> AsyncGenerator[Stored | None, None]:
    fetching: deque[asyncio.Task[Stored | None]] = deque()
    try:
        for subject in chunks:
            query = {"seq": 1, "next_by_subj": subject}
            attempt = partial(streams.fetch_expected, session.connection, subjects.FILES, query)
            fetching.append(asyncio.create_task(session.connection.patiently(attempt, session.patience)))
            while len(fetching) >= (1 if subject == chunks[-1] else _CHUNKS_AT_ONCE):
                yield await fetching.popleft()
    finally:
        await stop(*fetching)


def _damaged(attachment: Attachment, why: str) -> Refused:
    return Refused("attachment_damaged", f"{one_line(attachment.name)} cannot be read: {why}. Ask for it again.")
