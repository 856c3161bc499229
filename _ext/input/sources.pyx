"""How each container that users hold is read: in place as columns, or as Python objects.

A table gives ROWS. Those of pandas and polars are taken apart first: Arrow's view of the one has
its index as a further column, and of the other the addresses of any objects.
"""

from importlib import import_module
from itertools import chain
from types import GeneratorType

from cpython.buffer cimport PyObject_CheckBuffer

from .arrays cimport array_columns, has_mask, numpy_columns
from .arrow cimport arrow_columns
from .chunks cimport chained, held, zipped
from .items cimport loaded
from .objects cimport object_columns
from .rows cimport check_width


cdef enum:
    LISTED = 4096  # elements of an array that become objects at a time
    CONVERTED = 1 << 17  # objects that pyarrow converts at a time, keeping the GIL

cdef set PLAIN_FORMATS = {*"csilCSILuUzZ", "vu", "vz"}


cdef bint is_arrow(source) except -1:
    return hasattr(source, "__arrow_c_array__") or hasattr(source, "__arrow_c_stream__")


cdef bint is_in_memory(object source) except -1:
    """Whether a source of objects can be read twice, or checked before it is used."""
    return isinstance(source, (list, tuple, set, frozenset, dict)) or hasattr(source, "dtype")


def slices_as_objects(array):
    # tolist makes plain objects several times faster than iterating makes numpy scalars.
    return chain.from_iterable(
        array[start:start + LISTED].tolist() for start in range(0, len(array), LISTED)
    )


cdef object objects_of(object source):
    """Return an iterable over a source for which `columns_of` gave None."""
    return slices_as_objects(source) if isinstance(source, loaded("numpy", "ndarray")) else source


cdef Columns copied(source, bint splits_tuples):
    return held(object_columns(objects_of(source), splits_tuples))


cdef Columns table_columns(names, list sources):
    cdef list parts = []
    cdef Columns part, table
    check_width(len(sources))
    for name, source in zip(names, sources):
        try:
            if (part := columns_of(source, False)) is None:
                part = copied(source, False)
            if part.names is not None:
                raise TypeError("a table cannot hold a struct; unnest or flatten it")
        except TypeError as error:
            raise TypeError(f"column {name!r}: {error}") from None
        parts.append(part)
    table = zipped(parts, [f"rows of {name!r}" for name in names])
    table.names = [str(name) for name in names]
    table.arrow_types = [part.arrow_types and part.arrow_types[0] for part in parts]
    return table


cdef object refusal(dtype):
    advice = 'astype("int64")' if dtype.kind in "bm" else "astype(str)"
    if dtype.kind == "f":
        advice = 'astype("int64") if they are whole and none is NaN, else with astype(str)'
    return TypeError(
        "a numpy batch must hold integers, strings, datetime64, raw bytes or objects, "
        f"not {dtype}; convert it with {advice}"
    )


cdef Columns array_source(array, bint splits_tuples):
    if array.ndim != 1:
        raise ValueError(
            f"a batch has one dimension, not {array.ndim}; "
            "pass array.ravel(), or for its rows map(tuple, array)"
        )
    if array.dtype.names:
        return table_columns(array.dtype.names, [array[name] for name in array.dtype.names])
    if array.dtype.kind not in "iuSUVMTO" and array.size:
        raise refusal(array.dtype)
    columns = numpy_columns(array)
    if columns is None and has_mask(array):
        return copied(array, splits_tuples)  # in which what is masked is None
    return columns


cdef Columns series_through_arrow(series):
    """Return None if objects are not all text, bytes or ints: Arrow would make one type of them."""
    cdef list parts = []
    cdef Columns part
    has_objects = series.dtype == object or getattr(series.dtype, "storage", None) == "python"
    step = CONVERTED if has_objects else len(series) + 1
    for start in range(0, len(series) or 1, step):
        rows = series.iloc[start:start + step] if step < len(series) else series
        if not is_arrow(rows):  # before pandas 3
            rows = import_module("pyarrow").array(rows, from_pandas=True)
        parts.append(part := arrow_columns(rows))
        arrow_type = part.arrow_types[0] or {"format": "u"}
        if has_objects and (part.names or arrow_type["format"] not in PLAIN_FORMATS):
            return None
    return chained(parts) if len(parts) > 1 else part


cdef Columns series_source(series, bint splits_tuples):
    if series.dtype.kind in "fbmc" and len(series):
        advice = 'astype("Int64") if they are whole, else with ' * (series.dtype.kind in "fb")
        raise TypeError(
            "a pandas column must hold integers, text, timestamps or other items, "
            f"not {series.dtype}; convert it with {advice}astype(str)"
        )
    try:
        if (columns := series_through_arrow(series)) is not None:
            return columns
    except (ImportError, NotImplementedError, TypeError, ValueError, OverflowError):
        pass  # pandas needs pyarrow for that, and a column of one type
    masked = import_module("numpy.ma").array(series.to_numpy(object), mask=series.isna().to_numpy())
    return copied(masked, splits_tuples)


cdef Columns pandas_source(source, bint splits_tuples):
    series = loaded("pandas", "Series")
    if isinstance(source, series):
        return series_source(source, splits_tuples)
    if isinstance(source, loaded("pandas", "DataFrame")):
        return table_columns(list(source.columns), [column for _, column in source.items()])
    if isinstance(source, loaded("pandas", "MultiIndex")):
        names = [f"key_{i}" if name is None else name for i, name in enumerate(source.names)]
        return table_columns(names, [series(source.get_level_values(i)) for i in range(len(names))])
    arrays = loaded("pandas", "Index"), loaded("pandas.api.extensions", "ExtensionArray")
    if isinstance(source, arrays) and source.dtype != object:
        return series_source(series(source, copy=False), splits_tuples)
    return None


cdef Columns polars_source(source, bint splits_tuples):
    if isinstance(source, loaded("polars", "LazyFrame")):
        raise TypeError("a LazyFrame has no rows yet; pass frame.collect()")
    if isinstance(source, loaded("polars", "DataFrame")):
        return table_columns(source.columns, source.get_columns())
    if not isinstance(source, loaded("polars", "Series")):
        return None
    cdef Columns columns = arrow_columns(source)
    if (columns.arrow_types[0] or {}).get("format") == "w:8":  # the addresses of objects
        return copied(source.to_list(), splits_tuples)
    return columns


cdef Columns columns_of(object source, bint splits_tuples):
    """Return None for a source of Python objects that has no nulls of its own."""
    if type(source) in (list, tuple, set, range, GeneratorType):
        return None
    if isinstance(source, (str, bytes, bytearray)) or (
        isinstance(source, memoryview) and source.itemsize == 1
    ):
        raise TypeError(
            f"a batch is a collection of items, not one {type(source).__name__}; "
            "put it in a list, or add it by itself"
        )
    if isinstance(source, Columns):
        return source
    if isinstance(source, loaded("numpy", "ndarray")):
        return array_source(source, splits_tuples)
    if (columns := pandas_source(source, splits_tuples)) is not None:
        return columns
    if (columns := polars_source(source, splits_tuples)) is not None:
        return columns
    if hasattr(source, "to_delayed") and getattr(source, "ndim", 1) > 1:
        raise TypeError("a Dask table is not in memory; compute it, or use probds.dask.sketch")
    if is_arrow(source):
        return arrow_columns(source)
    return array_columns(source) if PyObject_CheckBuffer(source) else None
