"""The text of a value from JSON or Parquet. It reaches saved sketches, so it never changes."""

import json
import math
from datetime import time, timedelta
from decimal import Decimal
from typing import Any

from probds._native.items import item_bytes


def spell(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        if value.is_integer() and -(2**63) <= value < 2**63:
            return str(int(value))
        return "" if math.isnan(value) else repr(value)
    if isinstance(value, Decimal):
        return text.rstrip("0").rstrip(".") if "." in (text := f"{value:f}") else text
    if isinstance(value, list | dict):
        return json.dumps(
            within_json(value),
            ensure_ascii=False,
            separators=(",", ":"),
            sort_keys=True,
            default=spell,
        )
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, str | int | time | timedelta):
        return str(value)
    return item_bytes(value).decode()


def within_json(value: Any) -> Any:
    """Replace what JSON cannot hold: a map's other keys than text, NaN and infinity."""
    if isinstance(value, dict):
        return {spell(key): within_json(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(within_json, value))
    return (
        (spell(value) or None) if isinstance(value, float) and not math.isfinite(value) else value
    )
