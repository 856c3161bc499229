"""Positions to scores and back (sphere.h), and the standard base32 geohash."""

from libc.math cimport fabs

from .arguments cimport WordArray, real, whole, word_array
from .processor cimport vector_level


cdef const char* BASE32 = b"0123456789bcdefghjkmnpqrstuvwxyz"
cdef dict UNITS = {"m": 1.0, "km": 1000.0, "ft": 0.3048, "mi": 1609.34}  # Redis's mile


cdef int check_position(double lon, double lat, double max_latitude) except -1:
    if not fabs(lon) <= 180:
        raise ValueError(f"lon must be from -180 to 180, not {lon}")
    if not fabs(lat) <= max_latitude:
        raise ValueError(f"lat must be from -{max_latitude:.10g} to {max_latitude:.10g}, not {lat}")
    return 0


cdef uint64_t checked_score(double score) except? 0:
    if not is_geohash(score):
        raise ValueError(f"a geohash score is from 0 up to 2**54, not {score}")
    return <uint64_t>score


cpdef double metres_in(object unit) except -1:
    """Return the length of a unit: m, km, ft or mi, in any case."""
    metres = (UNITS.get(unit) or UNITS.get(unit.lower())) if isinstance(unit, str) else None
    if metres is None:
        raise ValueError(f'unit must be "m", "km", "ft" or "mi", not {unit!r}')
    return metres


def encode(*, lon, lat):
    cdef double x = real(lon, "lon"), y = real(lat, "lat")
    if not in_range(x, y):
        check_position(x, y, MAX_LATITUDE)
    return score_of_position(x, y)


def decode(score, /):
    cdef uint64_t bits = checked_score(real(score, "score"))
    return longitude_of(bits), latitude_of(bits)


def cell(score, /):
    """Return a score's column and row."""
    cdef uint64_t bits = checked_score(real(score, "score"))
    return even_bits(bits >> 1), even_bits(bits)


def distance(lon1, lat1, lon2, lat2, /):
    cdef double x1 = real(lon1, "lon"), y1 = real(lat1, "lat")
    cdef double x2 = real(lon2, "lon"), y2 = real(lat2, "lat")
    check_position(x1, y1, 90)
    check_position(x2, y2, 90)
    return metres_between(x1, y1, x2, y2)


def encode_into(lon, lat, scores, size_t first_index, /):
    """Fill an array of 64-bit integers from two of doubles. Errors count from `first_index`."""
    cdef WordArray x = word_array(lon), y = word_array(lat), out = word_array(scores, True)
    cdef const double* xs = <const double*>x.data
    cdef const double* ys = <const double*>y.data
    cdef size_t i
    cdef int bad
    if not x.length == y.length == out.length:
        raise ValueError("the arrays differ in length")
    encode_positions(vector_level, xs, ys, <uint64_t*>out.data, x.length, &bad)
    for i in range(x.length if bad else 0):
        try:
            check_position(xs[i], ys[i], MAX_LATITUDE)
        except ValueError as error:
            raise ValueError(f"{error}, at index {first_index + i}") from None


def decode_into(scores, lon, lat, /):
    """Fill two arrays of doubles from a third."""
    cdef WordArray given = word_array(scores), x = word_array(lon, True), y = word_array(lat, True)
    cdef uint64_t bits
    cdef size_t i
    for i in range(min(given.length, x.length, y.length)):
        bits = checked_score((<const double*>given.data)[i])
        (<double*>x.data)[i], (<double*>y.data)[i] = longitude_of(bits), latitude_of(bits)


cdef str spelt(uint64_t bits, int length):
    cdef char text[12]
    cdef int i
    for i in range(length):
        text[i] = BASE32[bits >> 5 * (length - 1 - i) & 31]
    return text[:length].decode("ascii")


cdef uint32_t exact_cell(double degrees, double limit) noexcept:
    """The cell among 2^30. Their edges are exact doubles, so one look corrects any rounding."""
    cdef double width = limit / (1 << 29)
    cdef uint32_t index = min(<uint32_t>((degrees + limit) / width), (1 << 30) - 1)
    return index - (degrees < index * width - limit)


def encode_base32(*, lon, lat, length=11):
    cdef double x = real(lon, "lon"), y = real(lat, "lat")
    cdef int count = whole(length, "length", 1, 12)
    check_position(x, y, 90)
    return spelt(interleave(exact_cell(x, 180), exact_cell(y, 90)) >> 5 * (12 - count), count)


def redis_base32(score, /):
    """Return what GEOHASH replies for a score: ten characters and a zero."""
    cdef uint64_t bits = checked_score(real(score, "score"))
    bits = interleave(cell_of(longitude_of(bits), 180), cell_of(latitude_of(bits), 90))
    return spelt(bits >> 2 << 5, 11)
