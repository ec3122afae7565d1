"""An RL Zoo-style run directory, read and played with Stable-Baselines3 and Gymnasium alone."""

import importlib
import pickle
import pkgutil
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
import stable_baselines3
import yaml
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

Wrappers = Mapping[str, Mapping[str, Any]]
"""The arguments of each wrapper by import path, innermost first."""

# The evaluation seeds are disjoint from the low ones that a diagnosis starts with.
FIRST_SEED = 1_000_000


def get_algorithm(name: str) -> type[BaseAlgorithm]:
    """Return the class `name` of Stable-Baselines3, or else of sb3-contrib."""
    return getattr(stable_baselines3, name, None) or pkgutil.resolve_name(f"sb3_contrib:{name}")


def create_env(env_id: str, env_kwargs: Mapping[str, Any], wrappers: Wrappers) -> gym.Env:
    env = gym.make(env_id, disable_env_checker=True, **env_kwargs)
    for path, arguments in wrappers.items():
        env = pkgutil.resolve_name(path)(env, **arguments)
    return env


@dataclass
class Episode:
    """The summary of one played episode."""

    observations: list[np.ndarray]
    """As the policy received them."""
    total_reward: float = 0.0
    info_sums: Counter[str] = field(default_factory=Counter)
    is_success: bool = False
    """The last `is_success` in `info`. Without that key, whether the episode reached its time limit."""


@dataclass(frozen=True)
class Evaluation:
    """The episodes of one policy in one setting."""

    episodes: Sequence[Episode]

    @property
    def mean_return(self) -> float:
        return fmean(episode.total_reward for episode in self.episodes)

    @property
    def success_rate(self) -> float:
        return fmean(episode.is_success for episode in self.episodes)

    def get_term_mean(self, term: str) -> float:
        return fmean(episode.info_sums[term] for episode in self.episodes)

    def __str__(self) -> str:
        return f"return {self.mean_return:.2f}, success {self.success_rate:.0%}"


def play_episodes(
    model: BaseAlgorithm,
    envs: Iterable[gym.Env],
    deterministic: bool = True,
    normaliser: VecNormalize | None = None,
) -> Evaluation:
    """Play one episode in each of `envs`, with one batched `predict` per step."""
    normalise = normaliser.normalize_obs if normaliser else np.asarray
    active = [
        (env, Episode([normalise(env.reset(seed=seed)[0])])) for seed, env in enumerate(envs, FIRST_SEED)
    ]
    episodes = [episode for _, episode in active]
    while active:
        observations = np.array([episode.observations[-1] for _, episode in active])
        actions, unfinished = model.predict(observations, deterministic=deterministic)[0], []
        for (env, episode), action in zip(active, actions, strict=True):
            observation, reward, terminated, truncated, info = env.step(action)
            episode.total_reward += float(reward)
            episode.info_sums.update({key: value for key, value in info.items() if isinstance(value, float)})
            episode.is_success = bool(info.get("is_success", not terminated))
            if not (terminated or truncated):
                episode.observations.append(normalise(observation))
                unfinished.append((env, episode))
        active = unfinished
    return Evaluation(episodes)


@dataclass(frozen=True)
class RunDirectory:
    """Checkpoints named `rl_model_STEP_steps.zip`, and a subdirectory with `args.yml` and `config.yml`."""

    path: Path

    @cached_property
    def config_directory(self) -> Path:
        return next(self.path.glob("*/args.yml")).parent

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The entries of both YAML files."""
        files = sorted(self.config_directory.glob("*.yml"))
        return {key: value for file in files for key, value in yaml.safe_load(file.read_text()).items()}

    @cached_property
    def steps(self) -> list[int]:
        """The training step of each checkpoint, in increasing order."""
        return sorted(int(file.stem.split("_")[2]) for file in self.path.glob("rl_model_*_steps.zip"))

    def get_checkpoint_file(self, step: int) -> Path:
        return self.path / f"rl_model_{step}_steps.zip"

    def get_normaliser_file(self, step: int) -> Path:
        return self.path / f"rl_model_vecnormalize_{step}_steps.pkl"

    def load_model(self, step: int | None = None) -> BaseAlgorithm:
        """Load the checkpoint at `step`, by default the last one."""
        algorithm = get_algorithm(self.settings["algo"].upper())
        return algorithm.load(
            self.get_checkpoint_file(self.steps[-1] if step is None else step), device="cpu"
        )

    def create_env(self, **wrapper_arguments: Any) -> gym.Env:
        """Create the config's environment. `wrapper_arguments` replace those with the same names."""
        for package in self.settings["gym_packages"]:
            importlib.import_module(package)
        wrappers = {
            path: {name: wrapper_arguments.get(name, value) for name, value in arguments.items()}
            for entry in self.settings.get("env_wrapper", ())
            for path, arguments in entry.items()
        }
        return create_env(self.settings["env"], self.settings["env_kwargs"], wrappers)

    def evaluate_checkpoint(
        self,
        step: int | None = None,
        episode_count: int = 60,
        *,
        deterministic: bool = True,
        normaliser_file: Path | None = None,
        env_factory: Callable[[], gym.Env] | None = None,
    ) -> Evaluation:
        """Play the checkpoint at `step`, by default the last one, with its own normaliser if it has one."""
        step = self.steps[-1] if step is None else step
        file = normaliser_file or self.get_normaliser_file(step)
        normaliser = pickle.loads(file.read_bytes()) if normaliser_file or file.exists() else None
        envs = [(env_factory or self.create_env)() for _ in range(episode_count)]
        return play_episodes(self.load_model(step), envs, deterministic, normaliser)
