"""Times as logs write them. One without a zone is taken as UTC."""

import functools
import math
import re
from datetime import date
from typing import TypeAlias

_MONTHS = {
    name: n for n, name in enumerate(b"jan feb mar apr may jun jul aug sep oct nov dec".split(), 1)
}
# Hours east. Only gaps matter, so a name that several zones share does no harm.
_ZONES = {b"z": 0, b"utc": 0, b"gmt": 0, b"bst": 1, b"wet": 0, b"west": 1, b"cet": 1, b"cest": 2}
_ZONES |= {b"eet": 2, b"eest": 3, b"aest": 10, b"aedt": 11, b"est": -5, b"edt": -4, b"cst": -6}
_ZONES |= {b"cdt": -5, b"mst": -7, b"mdt": -6, b"pst": -8, b"pdt": -7}
_EPOCH_DAY = date(1970, 1, 1).toordinal()
_LEAP_YEAR = b"2000"  # for syslog, which writes none
_BILLION = 10**9

_WEEKDAY = rb"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +"
_MONTH_NAME = rb"(?P<month>" + b"|".join(_MONTHS) + rb")[a-z]*"
_SECONDS = rb"(?P<second>\d\d)(?:[.,:](?P<fraction>\d{1,12}))?"
_CLOCK = rb"(?P<hour>\d\d?):(?P<minute>\d\d)(?::" + _SECONDS + rb")?"
_HALF = rb"(?:(?: |\xe2\x80\xaf)?(?P<half>[ap])\.?m\.?)?"
_OFFSET = rb"(?: (?=.\d\d:?\d\d))?(?P<east>[+-]\d\d?)(?::?(?P<minutes>\d\d))?"
_ZONE = rb"(?: ?(?P<zone>%s))?(?:%s)?" % (b"|".join(_ZONES), _OFFSET)
_DAY, _MONTH, _YEAR = rb"(?P<day>\d\d?)", rb"(?P<month>\d\d?)", rb"(?P<year>\d{4})"
_ANY_YEAR = rb"(?P<year>\d{4}|\d\d)"
_TIME = _CLOCK + _HALF + _ZONE
_SPELLINGS = [
    # 17/May/2015:10:05:03 +0000, and Sun, 17 May 2015 10:05:03 GMT
    rb"(?:%s)?%s[-/ ]%s[-/ ]%s(?::|,? +)%s" % (_WEEKDAY, _DAY, _MONTH_NAME, _YEAR, _TIME),
    # 2015-05-17T10:05:03Z, and 2015/05/17 10:05:03
    rb"%s[-/.]%s[-/.]%s(?:[t_:-]| - | +)%s" % (_YEAR, _MONTH, _DAY, _TIME),
    # 20150517T100503Z
    rb"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)"
    rb"[t ]?(?P<hour>\d\d)(?P<minute>\d\d)(?:%s)?%s" % (_SECONDS, _ZONE),
    # 1431857103.25
    rb"(?P<epoch>\d{1,19}(?:[.,]\d{1,18})?(?:e\+?\d\d?)?)",
    # 17.05.2015 10:05
    rb"%s\.%s\.%s,? +%s" % (_DAY, _MONTH, _ANY_YEAR, _TIME),
    # 17/05/2015 10:05, and 5/17/15 10:05 AM
    rb"%s(?P<either>[-/])%s[-/]%s(?::|,? +)%s" % (_DAY, _MONTH, _ANY_YEAR, _TIME),
    # Sun May 17 10:05:03 2015
    rb"%s%s +%s %s %s" % (_WEEKDAY, _MONTH_NAME, _DAY, _TIME, _YEAR),
    # May 17 10:05:03, and May 17, 2015 @ 10:05:03.000
    rb"%s +%s,?(?: %s(?:,| @)?)? %s" % (_MONTH_NAME, _DAY, _YEAR, _TIME),
]
_BEFORE = rb"(?:[a-z_@]+=|<\d+>)?[\[\"']*"
_AFTER = rb"(?=[\]\"',;:]*(?:\s|$))"

Moment: TypeAlias = tuple[float, float, int]
"""Seconds since 1970 if the day comes first and if the month does, and the size of the text.

The two differ only for a date such as 05/06/2024. NaN stands for an impossible one.
"""


@functools.cache
def _pattern(spelling: bytes) -> re.Pattern[bytes]:
    return re.compile(_BEFORE + spelling + _AFTER, re.IGNORECASE)


def _from_epoch(text: bytes) -> float:
    """The unit is the one that makes it a time from 1973 to 2286."""
    digits, _, exponent = text.lower().replace(b",", b".").partition(b"e")
    whole, _, fraction = digits.partition(b".")
    number, scale = (
        int(whole + fraction + b"0" * int(exponent or 0)),
        int(b"1" + b"0" * len(fraction)),
    )
    for unit in (1, 10**3, 10**6, _BILLION):
        if 10**8 <= (seconds := number / (scale * unit)) < 10**10:
            return seconds
    return math.nan


def _from_parts(parts: dict[str, bytes], day: bytes, month: bytes) -> float:
    year, hour, minute = int(parts["year"] or _LEAP_YEAR), int(parts["hour"]), int(parts["minute"])
    second, east = (
        int(parts["second"] or 0),
        parts["east"] or b"%d" % _ZONES.get(parts["zone"].lower(), 0),
    )
    if (half := parts.get("half")) and hour <= 12:
        hour = hour % 12 + 12 * (half in b"pP")
    try:
        days = date(year + 2000 * (year < 100), _MONTHS.get(month.lower()) or int(month), int(day))
    except ValueError:
        return math.nan
    if hour > 23 or minute > 59 or second > 60:
        return math.nan
    minute -= 60 * int(east) + int(east[:1] + parts["minutes"] if parts.get("minutes") else 0)
    second += 86400 * (days.toordinal() - _EPOCH_DAY) + 3600 * hour + 60 * minute
    return (second * _BILLION + int(parts["fraction"].ljust(9, b"0")[:9])) / _BILLION


def moment_at_start(text: bytes) -> Moment | None:
    """Read the time that `text` starts with, if it ends where a word does."""
    for spelling in _SPELLINGS:
        if not (found := _pattern(spelling).match(text)):
            continue
        parts = found.groupdict(b"")
        if "epoch" in parts:
            one = other = _from_epoch(parts["epoch"])
        else:
            one = other = _from_parts(parts, parts["day"], parts["month"])
        if "either" in parts:
            other = _from_parts(parts, parts["month"], parts["day"])
        if not (math.isnan(one) and math.isnan(other)):
            return one, other, found.end()
    return None


recent_moment = functools.lru_cache(4096)(moment_at_start)


def not_a_time(text: bytes) -> ValueError:
    return ValueError(
        f"{text[:40].decode(errors='replace')!r} is not a time such as 2015-05-17T10:05:03Z, "
        "17/May/2015:10:05:03 or 1431857103"
    )
