"""Plain Python versions of the published formulas, too simple to share a fault with the kernels."""

import itertools
import math
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction

M64 = 2**64 - 1
EARTH_RADIUS = 6372797.560856
MAX_LATITUDE = 85.05112878


class Clock:
    def __init__(self, now=0.0):
        self.now = now

    def __call__(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def as_bytes(item):
    if isinstance(item, tuple):
        parts = [None if part is None else as_bytes(part) for part in item]
        netstrings = (b"," if part is None else b"%d:%b," % (len(part), part) for part in parts)
        return parts[0] if len(parts) == 1 else b"".join(netstrings)
    if isinstance(item, datetime):
        utc = item.replace(tzinfo=None) - (item.utcoffset() or timedelta())
        item = utc.isoformat(timespec="microseconds").rstrip("0").rstrip(".") + "Z"
    if isinstance(item, Decimal):
        item = int(item)
    return bytes(item) if isinstance(item, bytes | bytearray) else str(item).encode()


def murmur64a(data, seed):
    m = 0xC6A4A7935BD1E995

    def mix(value):
        return value ^ value >> 47

    h = seed ^ len(data) * m & M64
    for start in range(0, len(data), 8):
        piece = data[start : start + 8]
        word = int.from_bytes(piece, "little")
        h = (h ^ (mix(word * m & M64) * m if len(piece) == 8 else word)) * m & M64
    return mix(mix(h) * m & M64)


def registers(items, precision=14):
    values = bytearray(1 << precision)
    for item in items:
        rest, index = divmod(murmur64a(as_bytes(item), 0xADC83B19), 1 << precision)
        value = (rest & -rest).bit_length() if rest else 65 - precision
        values[index] = max(values[index], value)
    return bytes(values)


def geo_score(lon, lat):
    x = int((lon + 180) / 360 * 2**26)
    y = int((lat + MAX_LATITUDE) / (2 * MAX_LATITUDE) * 2**26)
    return int(float(int(f"{x:b}", 4) << 1 | int(f"{y:b}", 4)))


def geo_position(score):
    bits = f"{int(score):054b}"

    def middle(cell, limit):
        low, high = (-limit + edge / 2**26 * (2 * limit) for edge in (cell, cell + 1))
        return min((low + high) / 2, limit)

    return middle(int(bits[::2], 2), 180), middle(int(bits[1::2], 2), MAX_LATITUDE)


def metres(lon1, lat1, lon2, lat2):
    lon1, lat1, lon2, lat2 = (degrees * (math.pi / 180) for degrees in (lon1, lat1, lon2, lat2))
    u, v = math.sin((lat2 - lat1) / 2), math.sin((lon2 - lon1) / 2)
    if v == 0:
        return EARTH_RADIUS * abs(lat2 - lat1)
    haversine = u * u + math.cos(lat1) * math.cos(lat2) * v * v
    return 2 * EARTH_RADIUS * math.asin(math.sqrt(min(haversine, 1)))


def in_polygons(polygons, lon, lat):
    """On an edge, or within an odd number of one polygon's rings, in exact arithmetic."""

    def covers(rings):
        is_odd = False
        for start, end in (pair for ring in rings for pair in itertools.pairwise(ring)):
            (x0, y0), (x1, y1) = sorted([start, end], key=lambda point: point[1])
            if y0 <= lat <= y1:
                ax, ay, bx, by, x, y = map(Fraction, (x0, y0, x1, y1, lon, lat))
                side = (bx - ax) * (y - ay) - (by - ay) * (x - ax)
                if side == 0 and min(x0, x1) <= lon <= max(x0, x1):
                    return True
                is_odd ^= lat < y1 and side > 0
        return is_odd

    return any(map(covers, polygons))
