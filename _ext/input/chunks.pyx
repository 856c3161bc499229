"""Sources of columns made of other sources: read ahead, one after another, or side by side."""

cimport cython
from libc.stdint cimport SIZE_MAX

from .column cimport column_slice
from .locks cimport yield_when_due
from .memory cimport Block, buffer_release, buffer_room, new_block
from .rows cimport rows_of


@cython.final
cdef class HeldColumns(Columns):
    """Chunks that were read ahead, so that they have been checked and are all at hand."""

    def __dealloc__(self):
        buffer_release(&self.chunks)

    cdef bint read(self, size_t enough) except -1:
        """Replace the chunks with the next, up to `enough` rows. Return False if those are all."""
        cdef size_t since_yield = 0
        self.owners, self.chunks.size, self.rows, self.replayed = [], 0, 0, 0
        while self.rows < enough:
            if not self.source.advance():
                return False
            yield_when_due(&since_yield, 256)
            if self.source.column.length:
                self.owners.append(self.source.owner)
                chunk = <Chunk*>buffer_room(&self.chunks, sizeof(Chunk))
                chunk[0] = Chunk(self.source.column, self.rows)
                self.chunks.size += sizeof(Chunk)
                self.rows += self.source.column.length
        return True

    cdef bint advance(self) except -1:
        if self.replayed >= self.chunks.size // sizeof(Chunk):
            return False
        self.column = (<Chunk*>self.chunks.data)[self.replayed].column
        self.replayed += 1
        return True


cdef HeldColumns new_holder(Columns source):
    cdef HeldColumns holder = HeldColumns.__new__(HeldColumns)
    holder.source = source
    return holder


cdef Columns held(Columns source):
    """Read a source to its end now."""
    if isinstance(source, HeldColumns):
        return source
    cdef HeldColumns holder = new_holder(source)
    holder.read(SIZE_MAX)
    holder.names, holder.arrow_types = source.names, source.arrow_types
    return holder


@cython.final
@cython.internal
cdef class ChainedColumns(Columns):
    cdef list sources  # last first

    cdef bint advance(self) except -1:
        cdef Columns source
        while self.sources:
            source = self.sources[len(self.sources) - 1]
            if source.advance():
                self.column, self.owner = source.column, (source, source.owner)
                return True
            self.sources.pop()
        return False


cdef Columns chained(list sources):
    cdef ChainedColumns chain = ChainedColumns.__new__(ChainedColumns)
    cdef Columns source
    chain.sources = sources[::-1]
    for source in chain.sources:
        chain.names, chain.arrow_types = source.names, source.arrow_types
    return chain


@cython.final
@cython.internal
cdef class ZippedColumns(Columns):
    """ROWS whose parts come from sources with chunks of their own sizes."""

    cdef list sources
    cdef list labels
    cdef Block unread  # a Column for each source
    cdef size_t rows_read

    cdef bint advance(self) except -1:
        cdef size_t i, length = SIZE_MAX, width = len(self.sources)
        cdef Column* unread = <Column*>self.unread.data
        cdef Columns source
        cdef list ended = [], going = []
        for i, source in enumerate(self.sources):
            while not unread[i].length and source.advance():
                unread[i] = source.column
            length = min(length, unread[i].length)
            (going if unread[i].length else ended).append(self.labels[i])
        if ended and going:
            raise ValueError(
                f"{ended[0]} and {going[0]} must have equal lengths, "
                f"but the {ended[0]} end first, after {self.rows_read:,}"
            )
        cdef Block block = new_block(width * sizeof(Column))
        for i in range(width):
            (<Column*>block.data)[i] = column_slice(&unread[i], 0, length)
            unread[i] = column_slice(&unread[i], length, unread[i].length)
        self.column = rows_of(<const Column*>block.data, width)
        self.owner = block, [source.owner for source in self.sources]
        self.rows_read += length
        return length > 0


cdef Columns zipped(list sources, list labels):
    """`labels` are what an error calls the sources, in the plural."""
    cdef ZippedColumns columns = ZippedColumns.__new__(ZippedColumns)
    columns.sources, columns.labels = sources, labels
    columns.unread = new_block(len(sources) * sizeof(Column))
    return columns
