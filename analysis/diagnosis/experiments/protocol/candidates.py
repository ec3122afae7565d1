"""A change to one setting of the evaluation protocol, as a candidate for a cause."""

import re
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from rlvisitor.analysis.core.setting_change import SettingChange
from rlvisitor.analysis.diagnosis.experiments.trial import Variant

ACTION_SELECTION, NORMALISER, TIME_LIMIT, VERSION = (
    "deterministic",
    "norm_obs",
    "max_episode_steps",
    "version",
)
ESTIMATED_STATISTICS = "estimated"
ACTION_REPEAT_PATTERN = re.compile(r"skip|repeats?$", re.IGNORECASE)


class Priority(IntEnum):
    LIKELY = 0
    """Restores a default or a logged value, or is a frequent mistake."""
    COMMON = 1
    NEIGHBOUR = 2
    UNLIKELY = 3


@dataclass(frozen=True)
class Candidate:
    """One changed setting."""

    name: str
    """The parameter's own name, which becomes `Cause.name`."""
    label: str
    """The change as a condition's name has it."""
    variant: Variant
    old_value: Any
    value: Any
    priority: Priority
    is_harmless: bool = False
    """Whether a competent agent is expected to tolerate it."""
    is_speculative: bool = False
    """Whether nothing suggests that training had this value, so a gain needs stronger evidence."""
    changes_time_limit: bool = False

    @property
    def setting(self) -> SettingChange | None:
        perturbation = self.variant.condition.perturbation
        return perturbation.setting if perturbation else None

    @property
    def changes_task(self) -> bool:
        """Whether it can change the return of a policy that ignores its observations."""
        return self.name != ACTION_SELECTION and not (self.setting and self.setting.kind == "statistics")

    @property
    def changes_wrapper(self) -> bool:
        return self.setting is not None and bool(self.setting.wrapper_label)

    @property
    def changes_action_repeat(self) -> bool:
        return ACTION_REPEAT_PATTERN.search(self.name) is not None
