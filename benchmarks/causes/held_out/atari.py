"""A copy of the Breakout demo with a wrong `AtariWrapper` parameter, and its verification."""

import shutil
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import ale_py
import gymnasium as gym
import yaml
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack

from benchmarks.causes.ground_truth.base import GroundTruth, require_condition
from benchmarks.causes.run_directory import FIRST_SEED, RunDirectory
from rlvisitor.app.demos import DEMOS

WRAPPER_PATH = f"{AtariWrapper.__module__}.{AtariWrapper.__name__}"
GAME_COUNT = 4
# A game in which the ball loops would otherwise last 108,000 frames.
MAX_FRAME_COUNT = 8_000
MAX_SCORE_FRACTION = 0.25


@dataclass(frozen=True)
class BreakoutCopy:
    """The last checkpoint of the Breakout demo, whose config passes `wrapper_arguments` to `AtariWrapper`."""

    wrapper_arguments: dict[str, Any]
    env_id = "BreakoutNoFrameskip-v4"

    def describe_inputs(self) -> str:
        return repr(self)

    def write_run(self, run: RunDirectory) -> None:
        demo = RunDirectory(DEMOS["breakout"].directories[0])
        shutil.copytree(demo.config_directory, run.path / self.env_id)
        shutil.copy(demo.get_checkpoint_file(demo.steps[-1]), run.path)
        file = run.config_directory / "config.yml"
        config = yaml.safe_load(file.read_text())
        file.write_text(yaml.safe_dump({**config, "env_wrapper": [{WRAPPER_PATH: self.wrapper_arguments}]}))


def measure_score(run: RunDirectory, wrapper_arguments: dict[str, Any]) -> float:
    """Return the mean unclipped score of `GAME_COUNT` games with sampled actions."""
    gym.register_envs(ale_py)
    env = make_vec_env(
        run.settings["env"],
        GAME_COUNT,
        FIRST_SEED,
        env_kwargs={"max_episode_steps": MAX_FRAME_COUNT},
        wrapper_class=AtariWrapper,
        wrapper_kwargs=wrapper_arguments,
    )
    model = run.load_model()
    model.set_random_seed(FIRST_SEED)
    stacked_env = VecFrameStack(env, run.settings["frame_stack"])
    scores, _ = evaluate_policy(model, stacked_env, GAME_COUNT, False, return_episode_rewards=True)
    env.close()
    return fmean(scores)


@dataclass(frozen=True)
class AtariProtocolSensitivity:
    """The score as loaded is at most `MAX_SCORE_FRACTION` of that with the default value of `setting`."""

    setting: str
    kind = "protocol-sensitivity"

    @property
    def names(self) -> tuple[str, ...]:
        return (self.setting,)

    def verify_run(self, run: RunDirectory) -> GroundTruth:
        arguments = run.settings["env_wrapper"][0][WRAPPER_PATH]
        other_arguments = {name: value for name, value in arguments.items() if name != self.setting}
        loaded, corrected = measure_score(run, arguments), measure_score(run, other_arguments)
        evidence = f"as loaded: score {loaded:.0f}; with {self.setting} corrected: score {corrected:.0f}"
        expectation = f"at most {MAX_SCORE_FRACTION:.0%} of the score as loaded"
        require_condition(loaded <= MAX_SCORE_FRACTION * corrected, expectation, evidence)
        return GroundTruth(evidence)
