"""The selection that Python reads from a view of the dashboard."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Selection:
    """The state of Explore in one view, at the time when it was read."""

    link: str
    """A link without the token, which `show`, `steps`, `export`, `figure` and `correct` accept."""
    episode: str | None
    """The id of the cursor's episode, or None if Explore has not placed the cursor."""
    t: int | None
    """The cursor's step."""
    _build_dataframe: Callable[[], pd.DataFrame] = field(repr=False)

    @cached_property
    def steps(self) -> pd.DataFrame:
        """The steps that Explore's Export menu writes: the highlighted ones, or else all that are visible."""
        return self._build_dataframe()
