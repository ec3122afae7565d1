"""The experiment on perturbations, on linear controllers with known stability margins."""

import shlex

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from rlvisitor.analysis.diagnosis.experiments.perturbations.strengths import (
    list_strength_series,
    measure_task_scales,
)
from rlvisitor.analysis.diagnosis.experiments.result import CAUSE_SIGNIFICANCE_LEVEL
from rlvisitor.analysis.diagnosis.stress_sweep import parse_sweeps
from tests.support.cue_task import record_run
from tests.support.experiments import run_experiment


class Regulator(gym.Env):
    """An unstable scalar system that two sensors read. Each step inside the bounds has the reward 1."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-0.05, 0.05)
        return np.full(2, self.position, np.float32), {}

    def step(self, action):
        self.position = 1.15 * self.position + float(action[0]) + self.np_random.normal(0, 0.02)
        return np.full(2, self.position, np.float32), 1.0, abs(self.position) > 1, False, {}


gym.register("Regulator-v0", Regulator, max_episode_steps=50)


def create_controller(gain, difference_gain=0.0):
    """A delay of one step is unstable from a `gain` of 1. `difference_gain` amplifies only sensor noise."""
    layer = torch.nn.Linear(2, 1, bias=False)
    layer.weight.data = torch.tensor([[difference_gain - gain, -difference_gain]])
    return layer


def run_perturbations(workspace, *controllers):
    ids = record_run(workspace, *controllers, env="Regulator-v0")
    return run_experiment(workspace.store, ids[-1], "perturbations")["perturbations"], ids


def test_robust_agent_has_breaking_points_but_no_cause(workspace):
    result, _ = run_perturbations(workspace, create_controller(0.4))
    assert (result.status, result.finding) == ("passed", None)
    [delay_line] = [line for line in result.details if line.startswith("action-delay")]
    assert "holds at 2" in delay_line
    assert "breaks at 5" in delay_line
    assert result.details[-1].endswith("image-brightness, because the observations contain no image.")
    assert any(line.startswith("Not tested: mass-scale") for line in result.details)


def test_amplified_noise_is_named_before_dropout_with_its_first_checkpoint(workspace):
    controllers = [create_controller(0.4, difference_gain) for difference_gain in (0, 100, 100)]
    result, ids = run_perturbations(workspace, *controllers)
    finding = result.finding
    assert (finding.cause.name, finding.cause.first_checkpoint) == ("observation-noise", ids[1])
    assert finding.cause.p_value <= CAUSE_SIGNIFICANCE_LEVEL
    clip_info = workspace.episode(finding.episode).info
    assert (clip_info.perturbation.name, clip_info.terminated) == ("observation-noise", True)
    words = shlex.split(finding.advice.split("`")[1])
    assert words[:4] == ["rlvisitor", "stress-test", ids[2], "--perturbation"]
    assert finding.cause.measurements["strength"] in parse_sweeps(words[4])[0].strengths


def test_high_gain_is_brittle_to_delay(workspace):
    result, _ = run_perturbations(workspace, create_controller(1.9))
    assert (result.finding.cause.name, result.finding.cause.first_checkpoint) == ("action-delay", None)


def test_moderate_strength_is_a_cause_only_against_a_robust_checkpoint(workspace):
    result, _ = run_perturbations(workspace, create_controller(0.4, 4))
    assert (result.status, result.finding) == ("noted", None)
    [robust_id] = [
        agent.id
        for agent in workspace.record(
            create_controller(0.4), "Regulator-v0", name="run", step=1, frames=False
        )
    ]
    result, _ = run_perturbations(workspace, create_controller(0.4, 4))
    assert (result.finding.cause.name, result.finding.other) == ("observation-noise", robust_id)


def test_agent_that_is_worse_than_random_has_nothing_to_lose(workspace):
    result, _ = run_perturbations(workspace, create_controller(-50))
    assert (result.status, result.finding) == ("untested", None)


@pytest.mark.parametrize(("kind", "is_mild"), [("smooth", True), ("fast", False), ("grid", False)])
def test_one_step_is_mild_only_if_a_continuous_state_changes_slowly(kind, is_mild):
    steps = np.arange(200)
    values = {"smooth": np.sin(steps / 10), "fast": np.sin(2 * steps), "grid": steps // 2}[kind]
    scales = measure_task_scales([np.column_stack([values, np.ones(200)])], np.empty((0, 2)), [])
    assert scales.feature_noise == pytest.approx(0.05 * values.std())
    assert list_strength_series("action-delay", scales, True)[0].mild_count == is_mild
