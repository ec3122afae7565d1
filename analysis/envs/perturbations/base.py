"""The base class of the wrappers that perturb observations and actions."""

from typing import Any

import gymnasium as gym
import numpy as np

from rlvisitor.analysis.envs.space_specs import Env

# The environment uses `default_rng(seed)`, action sampling `[seed, 1]` and branches `[seed, 2, index]`.
RNG_STREAM = 3


class PerturbationWrapper(gym.Wrapper[Any, Any, Any, Any]):
    """A wrapper whose behaviour depends only on the reset's seed and the actions, so that it replays.

    Attributes:
        rng: A stream of its own, so the environment draws the same numbers at every strength. As an
            attribute of a wrapper, it is reseeded at the start of a branch.
    """

    def __init__(self, env: Env, strength: float) -> None:
        super().__init__(env)
        self.strength = strength
        self.rng = np.random.default_rng([0, RNG_STREAM])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        # `Simulator` resets without a seed after a life loss, which continues the episode.
        if seed is not None:
            self.rng = np.random.default_rng([seed, RNG_STREAM])
            self.start_episode()
        return self.env.reset(seed=seed, options=options)

    def start_episode(self) -> None:
        """Initialise the state of an episode, after `rng` has been seeded."""
