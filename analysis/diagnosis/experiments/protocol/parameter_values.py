"""The values to try for a parameter of a wrapper or an environment."""

import math
import re
from typing import Any

from rlvisitor.analysis.diagnosis.experiments.protocol.candidates import (
    ACTION_REPEAT_PATTERN,
    TIME_LIMIT,
    Priority,
)

LIGHT_STICKY_PROBABILITY = 0.1
STANDARD_NOOP_MAX, STANDARD_FRAME_SKIP = 30, 4
# An integer up to this is also changed by 1.
MAX_SMALL_INTEGER = 10

STICKY_PATTERN = re.compile(r"sticky|repeat.*prob", re.IGNORECASE)
NOOP_PATTERN = re.compile(r"no_?op", re.IGNORECASE)
# These change a space, or only the rewards and seeds that a recording does not use.
IGNORED_PATTERN = re.compile(r"screen_size|stack_size|num_stack|^(width|height|seed|clip_reward|verbose)$")


def list_values(name: str, value: Any, default: Any) -> dict[bool | int | float, Priority]:
    """Return the values to try for a bool or numeric parameter, which has `value` now."""
    if IGNORED_PATTERN.search(name) or not isinstance(value, int | float) or not math.isfinite(value):
        return {}
    if isinstance(value, bool):
        return {not value: Priority.LIKELY if default == (not value) else Priority.COMMON}
    options: list[tuple[Any, Priority]] = [(default, Priority.LIKELY)]
    if STICKY_PATTERN.search(name) and 0 <= value <= 1:
        options += [
            (0.0, Priority.COMMON),
            (LIGHT_STICKY_PROBABILITY, Priority.COMMON),
            (0.25, Priority.UNLIKELY),
        ]
    elif NOOP_PATTERN.search(name):
        options += [(0 if value else STANDARD_NOOP_MAX, Priority.COMMON), (2 * value, Priority.UNLIKELY)]
    elif name == TIME_LIMIT:
        options += [(2 * value, Priority.COMMON)]
    else:
        # A repeat count of 0 never steps the environment.
        is_repeat = ACTION_REPEAT_PATTERN.search(name) is not None
        is_integer = isinstance(value, int)
        options += [
            (STANDARD_FRAME_SKIP if is_repeat else type(value)(0), Priority.COMMON),
            (value // 2 if is_integer else value / 2, Priority.NEIGHBOUR),
            (2 * value if value or is_integer else 0.1, Priority.NEIGHBOUR),
            (type(value)(math.copysign(1, value)), Priority.NEIGHBOUR),
        ]
        if is_integer and abs(value) <= MAX_SMALL_INTEGER:
            options += [(value + 1, Priority.UNLIKELY), (value - 1 if value else None, Priority.UNLIKELY)]
        options = [option for option in options if not (is_repeat and option[0] == 0)]
    values: dict[bool | int | float, Priority] = {}
    for new_value, priority in options:
        if isinstance(new_value, int | float) and math.isfinite(new_value) and new_value != value:
            values.setdefault(new_value, priority)
    return values
