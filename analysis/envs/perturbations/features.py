"""The perturbation that removes one feature from the observation."""

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.feature_replacement import locate_feature, replace_feature
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.envs.perturbations.observations import ObservationPerturbation
from rlvisitor.analysis.envs.space_specs import Env


class FeatureReplacement(ObservationPerturbation):
    """Sets the feature `feature_index` to the constant `strength`, in the observation's units."""

    def __init__(self, env: Env, strength: float, feature_index: int) -> None:
        super().__init__(env, strength)
        self._part, self._index = locate_feature(self._preprocessor.parts, feature_index)

    def perturb_part(self, part: ObservationPart, values: Array) -> Array:
        if part.key != self._part.key:
            return values
        return replace_feature(part, values[None], self._index, self.strength).reshape(values.shape)
