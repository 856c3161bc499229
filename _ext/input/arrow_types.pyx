"""Which Arrow types are items, and how a column of each is laid out."""

from libc.string cimport memset

from .arrow_abi cimport ORDERED
from .column cimport (
    DATES,
    DECIMALS,
    DICTIONARY,
    FIXED,
    INTEGERS,
    OFFSETS,
    TIMESTAMPS,
    UUIDS,
    VIEWS,
)
from .compat cimport load32
from .items cimport BYTES, DATE, INTEGER, TEXT, TIMESTAMP, UUID, ZONED_TIMESTAMP
from .spellings cimport DAY


cdef dict INTEGER_WIDTHS = {"c": 1, "s": 2, "i": 4, "l": 8}
cdef dict TICKS_PER_SECOND = {"s": 1, "m": 1000, "u": 1000000, "n": 1000000000}
cdef Column NO_ITEMS


cdef dict metadata_of(const ArrowSchema* schema):
    """Keys and values are bytes, here read as Latin-1 so that they are kept exactly."""
    cdef const char* at = schema.metadata
    cdef list texts = []
    cdef size_t size, count = load32(at) if at else 0
    for _ in range(2 * count):
        size = load32(at + 4)
        texts.append(at[8:8 + size].decode("latin-1"))
        at += 4 + size
    return dict(zip(texts[::2], texts[1::2]))


cdef object refusal(str code):
    if code in ("e", "f", "g"):
        kind, advice = "floats", "cast the column to integers if they are whole, else to strings"
    elif code == "b":
        kind, advice = "bools", "cast the column to integers or strings"
    elif code.startswith("tD"):
        kind, advice = "durations", "cast the column to integers"
    elif code.startswith("tt"):
        kind, advice = "times of day", "cast the column to strings"
    elif code.startswith(("+l", "+L", "+w", "+v")):
        kind, advice = "lists", "explode or flatten the column to count their elements"
    elif code == "+s":
        kind, advice = "a struct within a table", "unnest or flatten the table"
    elif code == "+r":
        kind, advice = "runs", "decode the column with pyarrow.compute.run_end_decode"
    else:
        kind, advice = f"the format {code!r}", "pass a list of the str() of each value"
    return TypeError(
        "an Arrow column must hold strings, binary, integers, UUIDs, dates, timestamps or whole "
        f"decimals, not {kind}; {advice}"
    )


cdef int describe_decimals(str code, Column* column) except -1:
    scale, bits = map(int, f"{code},128".split(",")[1:3])
    if scale < (-8 if bits == 256 else -48):  # the zeros would not fit in SPELLING_ROOM
        raise refusal(code)
    column.layout, column.type, column.is_signed = DECIMALS, INTEGER, True
    column.width, column.scale = bits // 8, scale
    return 0


cdef dict describe_values(const ArrowSchema* schema, Column* column):
    """Fill in what the schema says of a column, and return its entry for `arrow_types`."""
    cdef str code = schema.format.decode()
    cdef dict metadata = metadata_of(schema)
    extension = metadata.get("ARROW:extension:name")
    memset(column, 0, sizeof(Column))
    if code.lower() in INTEGER_WIDTHS:
        column.layout, column.type, column.is_signed = INTEGERS, INTEGER, code.islower()
        column.width = INTEGER_WIDTHS[code.lower()]
    elif code in ("u", "U", "z", "Z"):
        column.layout, column.width = OFFSETS, 4 if code.islower() else 8
        column.type = TEXT if code.lower() == "u" else BYTES
    elif code in ("vu", "vz"):
        column.layout, column.width, column.type = VIEWS, 16, TEXT if code == "vu" else BYTES
    elif code == "w:16" and extension == "arrow.uuid":
        column.layout, column.width, column.type = UUIDS, 16, UUID
    elif code.startswith("w:") and code != "w:0" and extension != "arrow.opaque":
        column.layout, column.width, column.type = FIXED, int(code[2:]), BYTES
    elif code in ("tdD", "tdm"):
        column.layout, column.type, column.is_signed = DATES, DATE, True
        column.width, column.scale = (4, 1) if code == "tdD" else (8, 1000 * DAY)
    elif code.startswith("ts"):
        column.layout, column.width, column.is_signed = TIMESTAMPS, 8, True
        column.type = ZONED_TIMESTAMP if code[4:] else TIMESTAMP
        column.scale = TICKS_PER_SECOND[code[2]]
    elif code.startswith("d:"):
        describe_decimals(code, column)
    elif code in ("_pli128", "_plu128"):  # polars' own
        describe_decimals("d:38,0", column)
        column.is_signed, code = code == "_pli128", "d:38,0"
    elif code == "n":  # all nulls: as indices of no width into an empty dictionary
        column.layout, column.dictionary = DICTIONARY, &NO_ITEMS
        return None
    else:
        raise refusal(code)
    column.stride = column.width
    return {"format": code, "metadata": metadata} if metadata else {"format": code}


cdef dict describe(const ArrowSchema* schema, Column* column, Column* dictionary):
    indices = describe_values(schema, column)
    if not schema.dictionary:
        return indices
    if schema.dictionary.dictionary:
        raise TypeError("an Arrow column cannot be a dictionary of dictionaries; decode it")
    values = describe_values(schema.dictionary, dictionary)
    column.layout, column.type, column.dictionary = DICTIONARY, dictionary.type, dictionary
    return values and indices | {"values": values, "is_ordered": bool(schema.flags & ORDERED)}
