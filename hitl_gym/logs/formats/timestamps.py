"""The column `t` as seconds, from numbers, dates or times of day."""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from hitl_gym.logs.formats.numbers import Column, Table, is_empty, is_text, numbers, tidy
from hitl_gym.logs.options import SECONDS_IN, Options
from hitl_gym.support.checks import Array

_CLOCK = r"\d:\d\d|\d[-/]\w+[-/]\d"
_FRACTION = r"(:\d\d)[.,](?P<digits>\d+)"
_HOUR, _DAY = 3600.0, 86400.0


def seconds(table: Table, options: Options) -> tuple[Array, bool]:
    """Each row's time, NaN where it has none, and whether it was read from a clock."""
    column = table.columns["t"]
    if pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type):
        moments = column.to_numpy(zero_copy_only=False)
        return _since_first(moments), pa.types.is_timestamp(column.type)
    if is_text(column) or pa.types.is_temporal(column.type) or options.time_format:
        text = tidy(column)
        filled = ~is_empty(text)
        example = text[int(filled.argmax())].as_py()
        if options.time_format or re.search(_CLOCK, example):
            times = _from_text(text, example, options.time_format)
            for index in np.flatnonzero(np.isnan(times) & filled)[:1]:
                raise table.fault(
                    "t",
                    index,
                    "which does not read as a time; correct the cell, or give a time_format such "
                    "as '%d.%m.%Y %H:%M:%S.%f' (--time-format)",
                )
            return times, True
    times = numbers(table, "t")
    return times if options.time_unit == "s" else times * SECONDS_IN[options.time_unit], False


def _since_first(moments: Array) -> Array:
    """Seconds from durations, or from dates, whose first is taken off so that no digit is lost."""
    if moments.dtype.kind == "M":
        moments = moments - moments[np.isnat(moments).argmin()]
    return moments / np.timedelta64(1, "s")


def _from_text(text: Column, example: str, time_format: str | None) -> Array:
    if time_format:
        times = _dates(pd.Index(text.to_pandas()), time_format)
        return times if re.search("%[dj]", time_format) else _past_wraps(times, _DAY)
    # Writers drop a fraction of zero, and whole seconds repeat, so the two are read apart.
    digits = pc.struct_field(pc.extract_regex(text, r":\d\d[.,](?P<digits>\d+)"), "digits")
    fractions = pc.utf8_replace_slice(pc.fill_null(digits, "0"), 0, 0, "0.").cast(pa.float64())
    codes, wholes = pd.factorize(pc.replace_substring_regex(text, _FRACTION, r"\1").to_pandas())
    whole, period = re.sub(_FRACTION, r"\1", example), None
    if re.fullmatch(r"\d+:\d\d", whole):  # a spreadsheet's mm:ss.0, or else hh:mm
        minutes = pc.max(fractions).as_py() > 0
        readings = [_durations("00:" + wholes if minutes else wholes + ":00")]
        period = _HOUR if minutes else _DAY
    elif re.fullmatch(r"(\d+ days?,? )?\d+:\d\d:\d\d", whole):
        readings, period = [_durations(wholes)], _DAY
    elif re.fullmatch(r"\d+:\d\d\S*( \S+)?", whole):
        readings, period = _date_readings("2000-01-01 " + wholes, "2000-01-01 " + whole), _DAY
    else:
        readings = _date_readings(wholes, whole)
    # Day and month can be swapped unnoticed within a day. Over midnight, a swap leaps a month.
    best = min(readings, key=lambda t: (np.isnan(t).sum(), np.nansum(np.abs(np.diff(t)))))
    times = best[codes] + fractions.to_numpy()
    return times if period is None else _past_wraps(times, period)


def _durations(text: pd.Index) -> Array:
    return _since_first(pd.to_timedelta(text, errors="coerce").to_numpy())


def _date_readings(text: pd.Index, example: str) -> list[Array]:
    """The times if the month comes first and, unless the year does, if the day comes first."""
    orders = [False] if re.match(r"\d{4}", example) else [False, True]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about that very order
        layouts = [guess_datetime_format(example, dayfirst=order) or "mixed" for order in orders]
        return [_dates(text, *reading) for reading in zip(layouts, orders, strict=True)]


def _dates(text: pd.Index, layout: str, day_first: bool = False) -> Array:
    moments = pd.to_datetime(text, format=layout, dayfirst=day_first, utc=True, errors="coerce")
    return _since_first(moments.tz_localize(None).to_numpy())


def _past_wraps(times: Array, period: float) -> Array:
    """Times that go on rising where a clock with no date falls back to zero."""
    known = np.flatnonzero(~np.isnan(times))
    wraps = np.zeros(len(times))
    wraps[known[1:]] = np.diff(times[known]) < -0.9 * period
    return times + period * np.cumsum(wraps)
