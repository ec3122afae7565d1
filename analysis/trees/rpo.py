"""RPO (Rahman and Xue, 2022): PPO with uniform noise on the action mean, during updates only."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY, Array, Observation
from rlvisitor.analysis.envs.rollout_collector import BatchPolicy, RolloutCollector
from rlvisitor.analysis.envs.space_specs import Env
from rlvisitor.analysis.trees.evaluation import EVALUATION_SEED

DEFAULT_ALPHA = 0.5
ENV_COUNT = 4
STEPS_PER_UPDATE = 2048
MINIBATCH_COUNT = 32
LEARNING_RATE = 3e-4
UPDATES_PER_EVALUATION = 10
EVALUATION_EPISODES = 20

Checkpoint = tuple[Any, Any]
"""The policy's state dict, and the statistics that normalise its observations."""


class RpoEvaluation(NamedTuple):
    """The state of training after one evaluation."""

    steps: int
    mean_return: float
    best_checkpoint: Checkpoint
    new_best_policy: BatchPolicy | None
    """The current policy if it is that of `best_checkpoint`, else None. Further training changes it."""


class Rpo:
    """RPO on SB3's PPO, with normalised observations and rewards. The noise is from U(−`alpha`, `alpha`)."""

    def __init__(self, make_env: Callable[[], Env], seed: int, alpha: float = DEFAULT_ALPHA) -> None:
        self._env = VecNormalize(DummyVecEnv([make_env] * ENV_COUNT))
        self._progress = 0.0
        self.model = PPO(
            "MlpPolicy",
            self._env,
            learning_rate=lambda _: LEARNING_RATE * (1 - self._progress),
            n_steps=STEPS_PER_UPDATE // ENV_COUNT,
            batch_size=STEPS_PER_UPDATE // MINIBATCH_COUNT,
            clip_range_vf=0.2,
            policy_kwargs={"optimizer_kwargs": {"eps": 1e-5, "fused": True}},
            seed=seed,
            device="cpu",
        )
        rng = torch.Generator().manual_seed(seed)

        def perturb_mean(layer: torch.nn.Module, _inputs: Any, mean: torch.Tensor) -> torch.Tensor:
            return mean + alpha * (2 * torch.rand(mean.shape, generator=rng) - 1) if layer.training else mean

        self._noise_hook = self.model.policy.action_net.register_forward_hook(perturb_mean)

    def train(
        self, collector: RolloutCollector, step_budget: int, step_limit: int
    ) -> Iterator[RpoEvaluation]:
        """Train, and yield an evaluation after every few updates.

        Args:
            collector: Runs the evaluation episodes.
            step_budget: The maximum number of environment steps, including evaluation.
            step_limit: The maximum length of an episode.
        """
        training_steps = UPDATES_PER_EVALUATION * STEPS_PER_UPDATE
        best_return, best_checkpoint = -np.inf, self.copy_checkpoint()
        while True:
            self._progress = min(0.99, (self.model.num_timesteps + collector.total_steps) / step_budget)
            self.model.learn(
                min(training_steps, max(STEPS_PER_UPDATE, step_budget // 4)), reset_num_timesteps=False
            )
            returns = collector.evaluate_policy(self.select_actions, EVALUATION_EPISODES, EVALUATION_SEED)
            mean_return = float(returns.mean())
            if is_best := mean_return >= best_return:
                best_return, best_checkpoint = mean_return, self.copy_checkpoint()
            total_steps = self.model.num_timesteps + collector.total_steps
            yield RpoEvaluation(
                total_steps, mean_return, best_checkpoint, self.select_actions if is_best else None
            )
            if total_steps + training_steps + EVALUATION_EPISODES * step_limit > step_budget:
                return

    def select_actions(self, states: Observation) -> tuple[Array, Array]:
        """Return the deterministic actions for unnormalised `states`. This method is a `BatchPolicy`."""
        observations = self._env.normalize_obs(states[DEFAULT_OBSERVATION_KEY])
        actions, _ = self.model.predict(observations, deterministic=True)
        return actions, actions

    def copy_checkpoint(self) -> Checkpoint:
        return copy.deepcopy((self.model.policy.state_dict(), self._env.obs_rms))

    def restore_model(self, checkpoint: Checkpoint) -> PPO:
        """Remove the noise, restore `checkpoint`, and return the PPO model."""
        self._noise_hook.remove()
        state_dict, self._env.obs_rms = checkpoint
        self.model.policy.load_state_dict(state_dict)
        return self.model
