"""The units of numpy's datetime64. Days and longer make a date, and the others a timestamp."""

from libc.stdint cimport int64_t


cdef inline object in_known_ticks(object times):
    """Return a scalar or an array in days, seconds, milliseconds, microseconds or nanoseconds."""
    from numpy import datetime_data

    unit, step = datetime_data(times.dtype)
    if unit in ("ps", "fs", "as"):
        raise TypeError(
            f"a timestamp must be in nanoseconds or a longer unit, not {times.dtype}; "
            'convert it with astype("datetime64[ns]")'
        )
    known = "D" if unit in ("Y", "M", "W", "generic") else "s" if unit in ("h", "m") else unit
    return times if (known, step) == (unit, 1) else times.astype(f"datetime64[{known}]")


cdef inline int64_t ticks_per_second(object dtype) except -1:
    """It is 0 for days."""
    from numpy import datetime_data

    return {"D": 0, "s": 1, "ms": 1000, "us": 1000000, "ns": 1000000000}[datetime_data(dtype)[0]]
