"""Recipes for run directories, and their cache."""

import hashlib
import importlib
import inspect
import pkgutil
import shutil
import time
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

import gymnasium as gym
import numpy as np
import torch
import yaml
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import FloatSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor, VecNormalize

from benchmarks.causes.run_directory import RunDirectory, Wrappers, create_env, get_algorithm, play_episodes
from benchmarks.harness import CACHE_DIRECTORY

RUN_CACHE_DIRECTORY = CACHE_DIRECTORY / "causes" / "runs"
EVALUATION_EPISODE_COUNT = 20
# Many environments and large batches minimise the Python overhead per sample.
DEFAULT_HYPERPARAMETERS: dict[str, dict[str, Any]] = {
    "PPO": {"n_steps": 32, "batch_size": 256, "n_epochs": 4, "learning_rate": 3e-3, "gamma": 0.97},
    "A2C": {"n_steps": 8, "learning_rate": 2e-3, "gamma": 0.95, "ent_coef": 0.01},
    "DQN": {
        "train_freq": 1,
        "batch_size": 128,
        "buffer_size": 8_000,
        "learning_starts": 1_000,
        "learning_rate": 3e-3,
        "target_update_interval": 800,
        "exploration_fraction": 0.3,
        "exploration_final_eps": 0.1,
        "gamma": 0.95,
    },
}


@dataclass(frozen=True)
class Stage:
    """A part of a training, with the changes that a script makes at its start. They stay in effect."""

    checkpoint_count: int
    env_attributes: Mapping[str, Any] = field(default_factory=dict)
    """Set on the training environments, as by a curriculum. The config does not record them."""
    learning_rate: float | None = None
    weight_decay: float | None = None


@dataclass(frozen=True)
class Training:
    """A seeded, single-threaded SB3 training. Without `stages`, it saves the initial network."""

    env_id: str
    stages: tuple[Stage, ...] = (Stage(5),)
    checkpoint_interval: int = 8192
    algorithm: str = "PPO"
    hyperparameters: Mapping[str, Any] = field(default_factory=dict)
    """Override `DEFAULT_HYPERPARAMETERS`."""
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Wrappers = field(default_factory=dict)
    package: str | None = "benchmarks.causes.environments"
    """The module that registers `env_id`."""
    normalise: bool = False
    logs: tuple[Literal["monitor", "evaluations"], ...] = ()
    env_count: int = 32
    seed: int = 0

    def describe_inputs(self) -> str:
        """Return the text whose hash is the cache key: the fields, and the environment's source."""
        if self.package:
            importlib.import_module(self.package)
        classes = map(pkgutil.resolve_name, [gym.spec(self.env_id).entry_point, *self.wrappers])
        sources = "".join(map(inspect.getsource, classes))
        return f"{self}{DEFAULT_HYPERPARAMETERS.get(self.algorithm)}{sources}"

    def create_env(self) -> gym.Env:
        return create_env(self.env_id, self.env_kwargs, self.wrappers)

    def write_run(self, run: RunDirectory) -> None:
        self._write_config(run.path / self.env_id)
        monitor_file = str(run.path / "0.monitor.csv") if "monitor" in self.logs else None
        monitor = VecMonitor(DummyVecEnv([self.create_env] * self.env_count), monitor_file)
        env: VecEnv = VecNormalize(monitor, norm_reward=False) if self.normalise else monitor
        # SB3 mutates `policy_kwargs`, which would change the cache key.
        hyperparameters = deepcopy(
            {**DEFAULT_HYPERPARAMETERS.get(self.algorithm, {}), **self.hyperparameters}
        )
        algorithm = get_algorithm(self.algorithm)
        model = algorithm("MlpPolicy", env, seed=self.seed, device="cpu", **hyperparameters)
        if step_count := self.checkpoint_interval * sum(stage.checkpoint_count for stage in self.stages):
            model.learn(step_count, _StageCallback(self, run))
        else:
            model.save(run.get_checkpoint_file(0))
        env.close()

    def _write_config(self, directory: Path) -> None:
        directory.mkdir(parents=True)
        arguments = {
            "algo": self.algorithm.lower(),
            "env": self.env_id,
            "env_kwargs": dict(self.env_kwargs),
            "gym_packages": [self.package] if self.package else [],
            "seed": self.seed,
        }
        config: dict[str, Any] = {"policy": "MlpPolicy", "n_envs": self.env_count}
        if self.normalise:
            config["normalize"] = {"norm_obs": True, "norm_reward": False}
        if self.wrappers:
            config["env_wrapper"] = [{path: dict(values)} for path, values in self.wrappers.items()]
        (directory / "args.yml").write_text(yaml.safe_dump(arguments))
        (directory / "config.yml").write_text(yaml.safe_dump(config))


class _StageCallback(BaseCallback):
    """Saves and evaluates the checkpoints of `training`, and applies each stage's changes."""

    def __init__(self, training: Training, run: RunDirectory) -> None:
        super().__init__()
        self.training, self.run = training, run
        self.interval_stages = [stage for stage in training.stages for _ in range(stage.checkpoint_count)]
        self.saved_count = 0
        self.evaluation_log: dict[str, list[Any]] = {"timesteps": [], "results": [], "ep_lengths": []}

    def _on_training_start(self) -> None:
        self._apply_stage()
        # SB3 has already reset the environments, with the default start distribution.
        self.model._last_obs = self.training_env.reset()

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps >= (self.saved_count + 1) * self.training.checkpoint_interval:
            self._save_checkpoint()
            self._apply_stage()

    def _on_step(self) -> bool:
        return True

    def _on_training_end(self) -> None:
        self._save_checkpoint()

    def _apply_stage(self) -> None:
        stage = self.interval_stages[self.saved_count]
        for name, value in stage.env_attributes.items():
            self.training_env.env_method("set_wrapper_attr", name, value)
        if stage.learning_rate is not None:
            self.model.learning_rate = stage.learning_rate
            self.model.lr_schedule = FloatSchedule(stage.learning_rate)
        if stage.weight_decay is not None:
            for group in self.model.policy.optimizer.param_groups:
                group["weight_decay"] = stage.weight_decay

    def _save_checkpoint(self) -> None:
        step, normaliser = self.model.num_timesteps, self.model.get_vec_normalize_env()
        self.model.save(self.run.get_checkpoint_file(step))
        self.saved_count += 1
        if normaliser:
            normaliser.save(str(self.run.get_normaliser_file(step)))
        if "evaluations" in self.training.logs:
            envs = [self.training.create_env() for _ in range(EVALUATION_EPISODE_COUNT)]
            episodes = play_episodes(self.model, envs, normaliser=normaliser).episodes
            self.evaluation_log["timesteps"].append(step)
            self.evaluation_log["results"].append([episode.total_reward for episode in episodes])
            self.evaluation_log["ep_lengths"].append([len(episode.observations) for episode in episodes])
            np.savez(self.run.path / "evaluations.npz", **self.evaluation_log)


@dataclass(frozen=True)
class EditedRun:
    """A copy of the run of `training`, which `edit` changes in place."""

    training: Training
    edit: Callable[[RunDirectory], None]
    changes_weights: bool = True

    @property
    def env_id(self) -> str:
        return self.training.env_id

    def describe_inputs(self) -> str:
        return self.training.describe_inputs() + inspect.getsource(self.edit)

    def write_run(self, run: RunDirectory) -> None:
        shutil.copytree(build_run(self.training).path, run.path)
        self.edit(run)


class Recipe(Protocol):
    """Builds a run directory, as `Training` and `EditedRun` do."""

    @property
    def env_id(self) -> str: ...

    def describe_inputs(self) -> str: ...

    def write_run(self, run: RunDirectory) -> None: ...


def edit_checkpoint(run: RunDirectory, step: int, edit: Callable[[Any], object]) -> None:
    """Call `edit` on the policy of the checkpoint at `step`, and save it."""
    model: BaseAlgorithm = run.load_model(step)
    with torch.no_grad():
        edit(model.policy)
    model.save(run.get_checkpoint_file(step))


def compute_cache_key(recipe: Recipe) -> str:
    return hashlib.sha256(recipe.describe_inputs().encode()).hexdigest()[:12]


def build_run(recipe: Recipe) -> RunDirectory:
    """Return the cached run of `recipe`, building it on first use."""
    directory, run_name = RUN_CACHE_DIRECTORY / compute_cache_key(recipe), f"{recipe.env_id}_1"
    if not directory.exists():
        torch.set_num_threads(1)
        start_time, partial_directory = time.process_time(), directory.with_suffix(".partial")
        shutil.rmtree(partial_directory, ignore_errors=True)
        recipe.write_run(RunDirectory(partial_directory / run_name))
        partial_directory.rename(directory)
        print(f"  Built a run on {recipe.env_id} in {time.process_time() - start_time:.0f} CPU s", flush=True)
    return RunDirectory(directory / run_name)
