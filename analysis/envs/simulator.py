"""An environment with an agent's training-time preprocessing, which reports raw rewards."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import gymnasium as gym
import numpy as np

from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.episode import LIFE_LOST, WRAPPED_REWARD
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.perturbation import NO_PERTURBATION, Perturbation
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.envs import registry
from rlvisitor.analysis.envs.atari import FullGameAtariWrapper
from rlvisitor.analysis.envs.normaliser import Normaliser
from rlvisitor.analysis.envs.opengl import reduce_render_quality
from rlvisitor.analysis.envs.perturbations.observations import ObservationPerturbation
from rlvisitor.analysis.envs.perturbations.registry import apply_perturbation
from rlvisitor.analysis.envs.preprocessing import ObservationPreprocessor
from rlvisitor.analysis.envs.raw_reward_monitor import (
    RawRewardMonitor,
    get_step_limit,
    iter_env_layers,
)
from rlvisitor.analysis.envs.space_specs import Env, cast_actions
from rlvisitor.analysis.envs.wrappers import apply_wrappers

# The length of the random rollouts that test an environment's behaviour.
TRIAL_STEPS = 30


@dataclass(slots=True)
class TimeStep:
    """The result of a reset or a step."""

    observation: Observation
    """The network input."""
    state: Observation
    """The unnormalised values of the parts that were normalised, and the true ones of perturbed vectors."""
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    metrics: Mapping[str, float] = field(default_factory=dict)
    restarted: bool = False
    """Whether training would start a new episode here, at a life loss, and reset the hidden state."""


class Simulator:
    """An environment with frame stacking, frozen normalisation and raw rewards. Use it as a context manager.

    Args:
        env: The environment, with its wrappers applied.
        is_borrowed: Whether the caller owns `env`. If so, exiting restores `env` and leaves it open.
    """

    def __init__(
        self, env: Env, config: EnvConfig, normaliser: Normaliser | None = None, is_borrowed: bool = False
    ) -> None:
        self.config = config
        self.preprocessor = ObservationPreprocessor(env, config.frame_stack, normaliser)
        self.atari = next(
            (layer for layer in iter_env_layers(env) if isinstance(layer, FullGameAtariWrapper)), None
        )
        self._is_borrowed = is_borrowed
        self._allows_snapshots = True
        self._action_space = env.action_space
        self._is_discrete = isinstance(env.action_space, gym.spaces.Discrete)
        self._reward_monitor = RawRewardMonitor(env)
        self._info: Mapping[str, Any] = {}
        self.env = env
        self._action_rng_state = env.action_space.np_random.bit_generator.state
        self._frozen_wrappers = [
            layer for layer in iter_env_layers(env) if getattr(layer, "update_running_mean", False)
        ]
        for wrapper in self._frozen_wrappers:
            wrapper.update_running_mean = False  # type: ignore[attr-defined]

    @classmethod
    def from_config(
        cls,
        config: EnvConfig,
        normaliser: Normaliser | None = None,
        trust: bool = False,
        enable_rendering: bool = True,
        perturbation: Perturbation | None = None,
    ) -> Self:
        """Create the environment of `config` with its wrappers. `trust` allows importing custom code.

        `perturbation.setting` changes `config`, but the caller selects `normaliser`.
        """
        if perturbation and perturbation.setting:
            config = perturbation.setting.apply_to(config)
        env = apply_wrappers(registry.make_env(config, trust, enable_rendering), config.wrappers, trust)
        if perturbation and perturbation.name == NO_PERTURBATION:
            perturbation = None
        if perturbation:
            env = apply_perturbation(env, perturbation, trust)
        simulator = cls(env, config, normaliser)
        # A snapshot would omit the state of the perturbation.
        simulator._allows_snapshots = perturbation is None
        has_image_observations = any(part.kind == "image" for part in simulator.preprocessor.parts)
        if env.has_wrapper_attr("mujoco_renderer") and not has_image_observations:
            reduce_render_quality(env)
        return simulator

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._is_borrowed:
            self._reward_monitor.detach()
        else:
            # An Atari simulator is reused after closing, so its reward monitor stays attached.
            self.env.close()
        self._action_space.np_random.bit_generator.state = self._action_rng_state
        for wrapper in self._frozen_wrappers:
            wrapper.update_running_mean = True  # type: ignore[attr-defined]

    @property
    def pipeline(self) -> Iterator[str]:
        """The descriptions of the environment and of each preprocessing stage, for `AgentSpec.pipeline`."""
        arguments = ", ".join(f"{name}={value}" for name, value in self.config.arguments.items())
        yield f"{self.config.id} ({arguments})" if arguments else self.config.id
        for wrapper in self.config.wrappers:
            name = wrapper.path.rpartition(".")[2]
            yield self.atari.summary if self.atari and name == "AtariWrapper" else name
        if self.config.frame_stack > 1:
            yield f"A stack of {self.config.frame_stack} frames"
        if self.has_reward_shaping:
            yield (
                "A wrapper changes the rewards. Scores are the environment's own, and "
                "wrapped_reward is what it gave"
            )

    @cached_property
    def has_reward_shaping(self) -> bool:
        """Whether a custom wrapper changes a reward within `TRIAL_STEPS` random steps after a reset."""
        if (
            self.atari
            or not self._reward_monitor.may_shape_rewards
            or self.env.has_wrapper_attr("action_masks")
        ):
            return False
        self.reset(0)
        for _ in range(TRIAL_STEPS):
            time_step = self.step(np.asarray(self._action_space.sample()))
            if not np.isclose(time_step.reward, time_step.metrics[WRAPPED_REWARD]):
                return True
            if time_step.terminated or time_step.truncated:
                break
        return False

    @property
    def training_reward_settings(self) -> dict[str, Any]:
        """The `CriticUnits` fields that say how training's rewards and episodes differ from recorded ones."""
        if self.atari:
            return {
                "reward_transform": "sign" if self.atari.clip_reward else "none",
                "terminal_on_life_loss": self.atari.terminal_on_life_loss,
            }
        wrapper_names = [
            type(layer).__name__
            for layer in iter_env_layers(self.env)
            if isinstance(layer, gym.RewardWrapper)
            or type(layer).__name__ in ("NormalizeReward", "EpisodicLifeEnv")
        ]
        reward_wrapper_names = [name for name in wrapper_names if name != "EpisodicLifeEnv"]
        if self.has_reward_shaping or reward_wrapper_names not in ([], ["ClipRewardEnv"]):
            transform = "unknown"
        else:
            transform = "sign" if reward_wrapper_names else "none"
        return {"reward_transform": transform, "terminal_on_life_loss": "EpisodicLifeEnv" in wrapper_names}

    @property
    def step_limit(self) -> int | None:
        return get_step_limit(self.env)

    def reset(self, seed: int) -> TimeStep:
        if self.env.has_wrapper_attr("was_real_done"):
            # Otherwise `EpisodicLifeEnv` would continue an unfinished game.
            self.env.set_wrapper_attr("was_real_done", True)
        self._reward_monitor.clear_reward()
        raw_observation, self._info = self.env.reset(seed=seed)
        self._action_space.seed(seed)
        self._reward_monitor.start_episode(self._info)
        self.preprocessor.reset()
        return TimeStep(*self._preprocess(raw_observation))

    def create_snapshot(self) -> Callable[[], None] | None:
        """Return a function that restores this step after a reset, except for the screen and frame stack.

        Returns None unless `FullGameAtariWrapper.create_snapshot` can provide one.
        """
        return self.atari.create_snapshot() if self.atari and self._allows_snapshots else None

    def get_action_mask(self) -> Array:
        """Return the mask from `action_masks()`, as in MaskablePPO, or else from `info`, as in Gymnasium."""
        if self.env.has_wrapper_attr("action_masks"):
            return np.asarray(self.env.get_wrapper_attr("action_masks")(), np.bool_).ravel()
        if "action_mask" in self._info:
            return np.asarray(self._info["action_mask"], np.bool_).ravel()
        raise VisitorError(
            f"the policy was trained with action masks, and {self.config.id} has neither `action_masks()` "
            'nor `info["action_mask"]`. Add the wrapper that provided them (--wrapper, with --trust).'
        )

    def step(self, action: Array) -> TimeStep:
        """Take `action`. A life loss does not terminate the episode, but may set `TimeStep.restarted`."""
        space = self._action_space
        env_action = (
            int(action.item())
            if self._is_discrete
            else cast_actions(action, space).reshape(space.shape or ())
        )
        raw_observation, reward, terminated, truncated, self._info = self.env.step(env_action)
        metrics = self._reward_monitor.extract_metrics(self._info, reward)
        if self.atari:
            restarted = (
                metrics[LIFE_LOST] and self.atari.terminal_on_life_loss and not (terminated or truncated)
            )
        else:
            if restarted := terminated and self._reward_monitor.is_game_in_progress:
                (raw_observation, _), terminated = self.env.reset(), False
            reward = self._reward_monitor.pop_raw_reward(reward)
        if restarted:
            self.preprocessor.reset()
        observation, state = self._preprocess(raw_observation)
        return TimeStep(
            observation, state, float(reward), bool(terminated), bool(truncated), metrics, bool(restarted)
        )

    def _preprocess(self, raw_observation: Any) -> tuple[Observation, Observation]:
        observation, state = self.preprocessor(raw_observation)
        if isinstance(self.env, ObservationPerturbation):
            state |= self.env.true_state
        return observation, state
