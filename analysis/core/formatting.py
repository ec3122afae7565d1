"""Formatting of numbers and names for display."""

import math
from collections.abc import Collection


def format_number(value: float | None) -> str:
    """Format `value` with about four significant digits and thousands separators. None and NaN give "–"."""
    if value is None or math.isnan(value):
        return "–"
    if math.isinf(value):
        return str(value)
    if abs(value) >= 1e12:
        return f"{value:.3g}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value + 0.0:.4g}"


def format_compact(value: float) -> str:
    """Format `value` with three significant digits and a magnitude suffix, such as "3.75M"."""
    rounded_value = float(f"{value:.3g}")
    for magnitude, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(rounded_value) >= magnitude:
            return f"{rounded_value / magnitude:g}{suffix}"
    return f"{rounded_value:g}"


def format_percent(fraction: float) -> str:
    """Format `fraction` as an integer percentage, without rounding it to "0%" or "100%"."""
    if 0 < fraction <= 0.005:
        return "under 1%"
    return "over 99%" if 0.995 <= fraction < 1 else f"{fraction:.0%}"


def make_unique_name(name: str, used_names: Collection[str]) -> str:
    """Return the first of `name`, "`name` (2)", "`name` (3)", … that is not in `used_names`."""
    candidates = (name, *(f"{name} ({number})" for number in range(2, len(used_names) + 2)))
    return next(candidate for candidate in candidates if candidate not in used_names)


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular `noun` or its regular plural, such as "1,200 steps"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
