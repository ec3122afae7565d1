"""The naming conventions by which an `info` key is recognised as a reward term."""

import re
from enum import IntEnum
from functools import lru_cache

from rlvisitor.analysis.core.episode import INFO_PREFIX


class Convention(IntEnum):
    """In order of preference, for a term that is logged under two keys."""

    NESTED = 1
    PREFIX = 2
    SUFFIX = 3
    OPTIONAL = 4
    """A cost, penalty or bonus. It may be a constraint, so it counts only if it makes the sum exact."""


_PATTERNS = {
    Convention.NESTED: r"(?:rewards?|rewards?_(?:terms|components|parts|info|dict|breakdown))[./](.+)",
    Convention.PREFIX: r"(?:reward|rew)_([^./]+)",
    Convention.SUFFIX: r"([^./]+)_(?:reward|rew)",
    Convention.OPTIONAL: r"([^./]+)_(?:cost|penalty|bonus)",
}
# A name with any of these words is an aggregate or a parameter of the reward function.
_AGGREGATE_WORD_PATTERN = re.compile(
    r"total|sum|cum|cumulative|accumulated|episode|episodic|ep|weights?|coef|coeff|scale|threshold"
)
# A name of only these words is the whole reward, in other units or at another time.
_WHOLE_REWARD_WORD_PATTERN = re.compile(
    r"reward|wrapped|raw|orig|original|(?:un)?(?:clipped|scaled|normali[sz]ed)|mean|avg|average|std|min|max"
    r"|best|last|prev|previous"
)


@lru_cache(maxsize=4096)
def find_convention(column_key: str) -> Convention | None:
    """Return the convention by which the step table column `column_key` names a reward term, or None."""
    if not column_key.startswith(INFO_PREFIX):
        return None
    for convention, pattern in _PATTERNS.items():
        if match := re.fullmatch(pattern, column_key.removeprefix(INFO_PREFIX).lower()):
            words = re.split(r"[\W_]+", match[1])
            is_excluded = any(map(_AGGREGATE_WORD_PATTERN.fullmatch, words)) or all(
                map(_WHOLE_REWARD_WORD_PATTERN.fullmatch, words)
            )
            return None if is_excluded else convention
    return None
