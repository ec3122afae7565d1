"""A perturbation of the environment at one strength, as part of a condition."""

from pydantic import Field

from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.setting_change import SettingChange

# The name of a perturbation that only marks an example, or only changes a setting.
NO_PERTURBATION = "no-perturbation"
# Followed by a feature's index, the name of the perturbation that sets that feature to the strength.
FEATURE_PREFIX = "observation-feature-"
# Replaces every action with a random one. A diagnosis uses its return as the origin of effect sizes.
RANDOM_POLICY = "random-policy"


class Perturbation(FrozenModel):
    """A built-in perturbation or a custom wrapper, with a strength other than the neutral one."""

    name: str = Field(pattern=r"^\w+([.-]\w+)+$", max_length=200)
    """A key of `PERTURBATIONS`, or a wrapper's import path. No environment argument can have such a name."""
    strength: float = Field(allow_inf_nan=False)
    is_example: bool = Field(False, exclude_if=lambda is_example: not is_example)
    """Whether a diagnosis selected the episode's seed. It is then kept out of the other conditions."""
    setting: SettingChange | None = Field(None, exclude_if=lambda setting: setting is None)
    """A change to the agent's wrappers, environment id or normaliser, which precedes the perturbation."""

    @property
    def is_custom(self) -> bool:
        return "." in self.name

    @property
    def feature_index(self) -> int | None:
        """The index of the feature that it replaces, if its name has `FEATURE_PREFIX`."""
        suffix = self.name.removeprefix(FEATURE_PREFIX)
        return int(suffix) if suffix.isdecimal() else None

    @property
    def hides_state(self) -> bool:
        """Whether an episode's states are the true ones, and only its observations are perturbed."""
        return self.name.startswith("observation-")

    @property
    def replaces_statistics(self) -> bool:
        """Whether observations are normalised by `setting.statistics` instead of the agent's own."""
        return self.setting is not None and self.setting.kind == "statistics"

    @property
    def value(self) -> int | float:
        """`strength`, as an int if it is one."""
        return int(self.strength) if self.strength.is_integer() else self.strength

    @property
    def text(self) -> str:
        """The part of a condition's name, such as "action-delay=2"."""
        parts = (
            self.setting.text if self.setting else "",
            "" if self.name == NO_PERTURBATION else f"{self.name}={self.value!r}",
            "example" if self.is_example else "",
        )
        return ", ".join(filter(None, parts))


def mark_as_example(perturbation: Perturbation | None) -> Perturbation:
    """Return the perturbation of an episode that illustrates a finding under `perturbation`."""
    perturbation = perturbation or Perturbation(name=NO_PERTURBATION, strength=0)
    return perturbation.model_copy(update={"is_example": True})
