"""The kinds of label that JSON has no type for, as the text that a saved result holds."""

import datetime
import uuid
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import pandas as pd


def _timestamp_fields(value: Any) -> dict[str, Any]:
    stamp = pd.Timestamp(value)
    # Only zoneinfo's and pytz's zones have names. The text keeps any other's offset.
    zone = getattr(stamp.tz, "key", None) or getattr(stamp.tz, "zone", None)
    return {"text": stamp.isoformat(), "zone": zone}


def _timestamp(text: str, zone: str | None) -> Any:
    return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)


def _text(value: object) -> dict[str, Any]:
    return {"text": str(value)}


# Each tag's Python type, its fields, and the way back from them. A datetime is also a date, so it
# comes first.
LABELS: dict[str, tuple[type, Callable[[Any], dict[str, Any]], Callable[..., Any]]] = {
    "float": (float, _text, lambda text: float(text)),
    "timestamp": (datetime.datetime, _timestamp_fields, _timestamp),
    "date": (datetime.date, _text, lambda text: datetime.date.fromisoformat(text)),
    "time": (datetime.time, _text, lambda text: datetime.time.fromisoformat(text)),
    "duration": (
        datetime.timedelta,
        lambda value: _text(pd.Timedelta(value).isoformat()),
        lambda text: pd.Timedelta(text),
    ),
    "period": (
        pd.Period,
        lambda value: {"text": str(value.start_time), "frequency": value.freqstr},
        lambda text, frequency: pd.Period(text, frequency),
    ),
    "interval": (
        pd.Interval,
        lambda value: {"left": value.left, "right": value.right, "closed": value.closed},
        pd.Interval,
    ),
    "decimal": (Decimal, _text, lambda text: Decimal(text)),
    "uuid": (uuid.UUID, _text, lambda text: uuid.UUID(text)),
    "bytes": (bytes, lambda value: _text(value.hex()), lambda text: bytes.fromhex(text)),
    "missing": (type(pd.NA), lambda _: {}, lambda: pd.NA),
}
