"""The action distributions that a tree's leaves parameterise during training: categorical or Gaussian."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.spaces import ActionSpec

# Added to probabilities before taking their logarithm.
LOG_EPSILON = 1e-6
MAX_ACTION_COUNT = 256
MAX_GRADIENT_NORM = 100
# An unbounded action dimension is treated as an interval with this half-width.
UNBOUNDED_HALF_WIDTH = 3.0


class LeafDistribution(Protocol):
    """An action distribution whose parameters, `values`, are a tree's outputs with one row per state.

    `actions` are in the distribution's own space, and `to_env_actions` converts them for the environment.
    """

    @property
    def initial_value(self) -> Array:
        """The value of the initial tree's only leaf."""

    def sample(self, values: Array, rng: Generator) -> Array:
        """Sample one action for each row of `values`."""

    def get_mode(self, values: Array) -> Array:
        """Return the deterministic action for each row of `values`."""

    def to_env_actions(self, actions: Array) -> Array:
        """Convert `actions` to the environment's action space."""

    def compute_log_prob(self, values: Array, actions: Array) -> Array:
        """Return the log-probability of `actions`, up to an additive constant."""

    def compute_gradient(self, values: Array, actions: Array, advantages: Array) -> Array:
        """Return the gradient of each sample's surrogate objective with respect to its logits or mean."""

    def compute_targets(self, values: Array, actions: Array, advantages: Array) -> Array:
        """Return the next tree's targets: `values` after one gradient step, then any extra columns."""


@dataclass
class CategoricalLeaves:
    """Leaves that hold the probabilities of a finite set of actions (DTPO)."""

    action_table: Array
    """The environment action for each action index."""

    @classmethod
    def from_action_spec(
        cls, spec: ActionSpec, bins: int | None, non_uniform: bool = False
    ) -> CategoricalLeaves:
        """Enumerate the actions of `spec`.

        Args:
            spec: The action space.
            bins: The number of values into which each continuous dimension is discretised.
            non_uniform: Whether those values are spaced quadratically, so more densely near the centre.

        Raises:
            VisitorError: If a continuous dimension is unbounded, or a multidimensional or continuous space
                has more than `MAX_ACTION_COUNT` actions.
        """
        if spec.kind == "discrete":
            return cls(np.arange(len(spec.names)) + spec.start)
        if spec.kind == "continuous":
            if not all(abs(bound) < 1e30 for bound in (*spec.low, *spec.high)):
                raise VisitorError(
                    f"`bins` requires a bounded action space, got low={spec.low}, high={spec.high}. "
                    "Omit `bins` to use DTPO-c."
                )
            positions = np.linspace(-1, 1, bins or 0)
            positions = positions * np.abs(positions) if non_uniform else positions
            levels: list[Array] = [
                low + (positions + 1) / 2 * (high - low)
                for low, high in zip(spec.low, spec.high, strict=True)
            ]
        else:
            levels = [np.arange(count) for count in spec.categories or (2,) * len(spec.names)]
        action_count = np.prod([len(values) for values in levels], dtype=np.float64)
        if action_count > MAX_ACTION_COUNT:
            raise VisitorError(
                f"A leaf supports at most {MAX_ACTION_COUNT} action combinations, got {action_count:g}."
            )
        return cls(np.stack(np.meshgrid(*levels, indexing="ij"), axis=-1).reshape(-1, len(levels)))

    @property
    def initial_value(self) -> Array:
        return np.full(len(self.action_table), 1 / len(self.action_table))

    def sample(self, values: Array, rng: Generator) -> Array:
        return np.asarray((np.log(values + LOG_EPSILON) + rng.gumbel(size=values.shape)).argmax(axis=1))

    def get_mode(self, values: Array) -> Array:
        return np.asarray(values.argmax(axis=1))

    def to_env_actions(self, actions: Array) -> Array:
        return np.asarray(self.action_table[actions])

    def compute_log_prob(self, values: Array, actions: Array) -> Array:
        return np.asarray(np.log(values[np.arange(len(values)), actions] + LOG_EPSILON))

    def compute_gradient(self, values: Array, actions: Array, advantages: Array) -> Array:
        one_hot_actions = actions[:, None] == np.arange(len(self.action_table))
        return np.asarray(advantages[:, None] * (one_hot_actions - values))

    def compute_targets(self, values: Array, actions: Array, advantages: Array) -> Array:
        logits = np.log(values + LOG_EPSILON) + self.compute_gradient(values, actions, advantages)
        return np.asarray(softmax(logits, axis=1))


@dataclass
class GaussianLeaves:
    """Leaves that hold the mean of a Gaussian (DTPO-c).

    Means lie in [−2, 2], the range of Pendulum's torque, and are mapped affinely onto the action bounds.
    """

    action_centre: Array
    action_scale: Array
    std: float = 1.0
    clip_samples: bool = True
    """Whether gradients use the clipped action, as in Kaptein's thesis. This biases them at a bound."""

    MAX_MEAN = 2

    @classmethod
    def from_action_spec(cls, spec: ActionSpec, clip_samples: bool) -> GaussianLeaves:
        low, high = np.array(spec.low), np.array(spec.high)
        fallback_low = np.where(high < 1e30, high - 2 * UNBOUNDED_HALF_WIDTH, -UNBOUNDED_HALF_WIDTH)
        low = np.where(low > -1e30, low, fallback_low)
        high = np.where(high < 1e30, high, low + 2 * UNBOUNDED_HALF_WIDTH)
        return cls((low + high) / 2, (high - low) / (2 * cls.MAX_MEAN), clip_samples=clip_samples)

    @property
    def initial_value(self) -> Array:
        return np.zeros(len(self.action_centre))

    def sample(self, values: Array, rng: Generator) -> Array:
        samples = values + self.std * rng.standard_normal(values.shape)
        return self._clip(samples) if self.clip_samples else samples

    def get_mode(self, values: Array) -> Array:
        return self._clip(values)

    def to_env_actions(self, actions: Array) -> Array:
        return np.asarray(self.action_centre + self.action_scale * self._clip(actions))

    def compute_log_prob(self, values: Array, actions: Array) -> Array:
        return np.asarray(-0.5 * np.square((actions - values) / self.std).sum(axis=1))

    def compute_gradient(self, values: Array, actions: Array, advantages: Array) -> Array:
        return compute_gaussian_gradients((actions - values) / self.std, self.std, advantages)[0]

    def compute_targets(self, values: Array, actions: Array, advantages: Array) -> Array:
        """Return the updated means and log stds. The latter affect the splits, but a schedule sets `std`."""
        gradients = compute_gaussian_gradients((actions - values) / self.std, self.std, advantages)
        mean_gradient, log_std_gradient = gradients
        scale = min(1, MAX_GRADIENT_NORM / (float(np.linalg.norm(gradients)) or 1))
        log_stds = (np.log(self.std) + scale * log_std_gradient).clip(-5, 2)
        return np.hstack([self._clip(values + scale * mean_gradient), log_stds])

    def _clip(self, values: Array) -> Array:
        return values.clip(-self.MAX_MEAN, self.MAX_MEAN)


def compute_gaussian_gradients(z_scores: Array, std: float, advantages: Array) -> tuple[Array, Array]:
    """Return the gradients of advantage · log π with respect to the mean and to log `std`."""
    return advantages[:, None] * z_scores / std, advantages[:, None] * (z_scores**2 - 1)
