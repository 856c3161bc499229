"""A batch as the chunks that a remote filter takes at one go.

The more items a shard gets at once, the less each costs. But the items of a chunk are held in
memory, and no other process finds them until it is sent, so a stream's chunks are short. A history
is not seen before its end, so its chunks are long whatever it is.
"""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Iterator, Sized

from probds._native.items import item_bytes
from probds._native.pieces import pieces
from probds._types import Batch, Item

_CHUNK_ITEMS = 1 << 17
_CHUNK_BYTES = 16 << 20
_STREAM_ITEMS = 4096  # what the reader of batches takes from an iterator in any case
_PIECE_ITEMS = 1024

Chunk = list[bytes | None]


def chunks(batch: Batch) -> Iterator[Chunk]:
    size = _CHUNK_ITEMS if isinstance(batch, Sized) else _STREAM_ITEMS
    return _joined(pieces(batch, _PIECE_ITEMS), size)


def history_chunks(history: Batch) -> Iterator[Chunk]:
    return _joined(pieces(history, _PIECE_ITEMS), _CHUNK_ITEMS)


async def async_history_chunks(history: AsyncIterable[Item]) -> AsyncIterator[Chunk]:
    chunk: Chunk = []
    nbytes = 0
    async for item in history:
        chunk.append(data := item_bytes(item))
        nbytes += len(data)
        if len(chunk) >= _CHUNK_ITEMS or nbytes >= _CHUNK_BYTES:
            yield chunk
            chunk, nbytes = [], 0
    yield chunk


def _joined(parts: Iterator[Chunk], size: int) -> Iterator[Chunk]:
    chunk: Chunk = []
    nbytes = 0
    try:
        for part in parts:
            chunk += part
            nbytes += sum(map(len, filter(None, part)))
            if len(chunk) >= size or nbytes >= _CHUNK_BYTES:
                yield chunk
                chunk, nbytes = [], 0
    except Exception:  # a stream cannot be read again, so what it gave is still used
        if chunk:
            yield chunk
        raise
    if chunk:
        yield chunk
