"""The brute-force search for the last step at which a failure is avoidable."""

from copy import deepcopy
from dataclasses import dataclass
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from benchmarks.causes.ground_truth.base import GroundTruth, VerificationError
from benchmarks.causes.run_directory import RunDirectory

# Supersets of the holds and of the actions that `critical-step` tests by default.
HOLDS = range(1, 11)
GRID_SIZE = 9
MAX_SEED_COUNT = 100


def list_actions(space: gym.Space) -> list[Any]:
    if isinstance(space, gym.spaces.Discrete):
        return [*range(space.n)]
    return [*map(np.array, product(*np.linspace(space.low, space.high, GRID_SIZE).T))]


def is_failure(terminated: bool, info: dict[str, Any]) -> bool:
    return terminated and not info.get("is_success", False)


def list_states_before_failure(model: BaseAlgorithm, env: gym.Env, seed: int) -> list[gym.Env]:
    """Return a copy of `env` before each step of the episode `seed`, or none unless it ends in a failure."""
    observation, states = env.reset(seed=seed)[0], []
    while True:
        states.append(deepcopy(env))
        observation, _, terminated, truncated, info = env.step(
            model.predict(observation, deterministic=True)[0]
        )
        if terminated or truncated:
            return states if is_failure(terminated, info) else []


def has_rescue(model: BaseAlgorithm, state: gym.Env) -> bool:
    """Return whether any action, held for any of `HOLDS` before `model` acts again, avoids the failure."""
    branches = [(deepcopy(state), *rescue) for rescue in product(list_actions(state.action_space), HOLDS)]
    policy_actions, step_count = [None] * len(branches), 0
    while branches:
        unfinished, observations = [], []
        for (env, action, hold), policy_action in zip(branches, policy_actions, strict=True):
            observation, _, terminated, truncated, info = env.step(
                action if step_count < hold else policy_action
            )
            if not (terminated or truncated):
                unfinished.append((env, action, hold))
                observations.append(observation)
            elif not is_failure(terminated, info):
                return True
        branches, step_count = unfinished, step_count + 1
        policy_actions = model.predict(np.array(observations), deterministic=True)[0] if branches else []
    return False


@dataclass(frozen=True)
class CriticalStep:
    """The first episode of the last checkpoint that fails avoidably. Every later step is searched."""

    kind = "critical-step"
    names = ()

    def verify_run(self, run: RunDirectory) -> GroundTruth:
        model = run.load_model()
        for seed in range(MAX_SEED_COUNT):
            states = list_states_before_failure(model, run.create_env(), seed)
            for step_index in reversed(range(len(states))):
                if has_rescue(model, states[step_index]):
                    evidence = (
                        f"seed {seed} fails after {len(states)} steps; last rescue at step {step_index}"
                    )
                    return GroundTruth(evidence, (), seed, len(states), step_index)
        raise VerificationError(f"None of the first {MAX_SEED_COUNT} seeds has an avoidable failure.")
