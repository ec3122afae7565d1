"""A Gymnasium adapter for `Domain`, and the registration of the built-in environments."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.envs import boat, gridworld
from rlvisitor.analysis.envs.builtin_ids import BOAT_ENV_ID, DOMAIN_ENV_IDS, GRIDWORLD_ENV_ID
from rlvisitor.analysis.outcomes.builtin_domains import BUILTIN_DOMAINS
from rlvisitor.analysis.outcomes.domain import DONE, Domain, resolve_parameters
from rlvisitor.analysis.outcomes.simulation import observe_domain


class DomainEnv(gym.Env[Array, Any]):
    """A Gymnasium environment that runs a `Domain` with a batch size of 1.

    An observation is a float32 vector of the variables that `Domain.observe` returns, and an action is an
    index into `Domain.actions`. The reward is the weighted sum of the reward components. `info` holds each
    unweighted component as `reward_NAME`, and every other output of `Domain.step` under its own name.
    `reset(seed=s)` uses the same random numbers as the rollout with seed `s` in `Workspace.outcomes`.

    Args:
        domain: A `Domain` instance, or the name of a built-in domain: "wildfire" or "swm".
        weights: Reward weights by component name. Components that are omitted keep their default weight.
        horizon: The number of steps after which an episode is truncated. Defaults to `domain.horizon`.
        render_mode: "rgb_array" or None. It is ignored if the domain does not implement `picture`.

    Attributes:
        observation_names: The name of each feature of an observation.

    Raises:
        VisitorError: If `weights` has an unknown name, or a value that is not a finite number.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(
        self,
        domain: Domain | str,
        weights: Mapping[str, float] | None = None,
        horizon: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.domain = BUILTIN_DOMAINS[domain]() if isinstance(domain, str) else domain
        self.domain_name = self.domain.name
        self._weights = resolve_parameters(self.domain.rewards, weights or {}, "reward weight")
        self._horizon = horizon or self.domain.horizon
        self.observation_names: tuple[str, ...] = ()
        # One reset finds the observation's features. Its seed must not carry over to the first episode.
        self.reset(seed=0)
        self._np_random = self._np_random_seed = None
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(self.observation_names),), np.float32)
        self.action_space = gym.spaces.Discrete(len(self.domain.actions))
        self.render_mode = None if self.render() is None else render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        """Sample an initial state, and return its observation and an empty `info`."""
        super().reset(seed=seed)
        self._state = self.domain.start(self.np_random.random((1, self.domain.start_draws)))
        self._t = 0
        return self._sample_observation(), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Apply `action`, and return `(observation, reward, terminated, truncated, info)`."""
        self._state, outputs = self.domain.step(self._state, self._noise, np.array([action]))
        self._t += 1
        values = {name: float(column[0]) for name, column in outputs.items()}
        terminated = bool(values.pop(DONE, 0))
        truncated = not terminated and self._t >= self._horizon
        reward = sum(weight * values[name] for name, weight in self._weights.items())
        info = {f"reward_{name}" if name in self._weights else name: value for name, value in values.items()}
        return self._sample_observation(), reward, terminated, truncated, info

    def render(self) -> Any:
        """Return `Domain.picture` of the current state: an RGB array, or None."""
        return self.domain.picture({name: column[0] for name, column in self._state.items()})

    def get_action_meanings(self) -> tuple[str, ...]:
        """Return the name of each action."""
        return self.domain.actions

    def _sample_observation(self) -> Array:
        """Sample the noise that this observation and the next step share, and return the observation."""
        self._noise = self.np_random.random((1, self.domain.draws))
        observations = observe_domain(self.domain, self._state, self._noise)
        self.observation_names = (*observations,)
        return np.concatenate([*observations.values()])


def register_envs() -> None:
    """Register `Wildfire-v0`, `SWM-v0`, `Gridworld-v0` and `Boat-v0` for `gymnasium.make`.

    Ids that are already registered are left unchanged, so repeated calls are safe. `Wildfire-v0` and `SWM-v0`
    accept the `weights`, `horizon` and `render_mode` arguments of `DomainEnv`.
    """
    if BOAT_ENV_ID not in gym.registry:
        gym.register(BOAT_ENV_ID, f"{boat.__name__}:Boat", max_episode_steps=boat.STEP_LIMIT)
    if GRIDWORLD_ENV_ID not in gym.registry:
        gym.register(
            GRIDWORLD_ENV_ID, f"{gridworld.__name__}:Gridworld", max_episode_steps=gridworld.STEP_LIMIT
        )
    for name, env_id in DOMAIN_ENV_IDS.items():
        if env_id not in gym.registry:
            gym.register(env_id, f"{__name__}:DomainEnv", kwargs={"domain": name})
