import uuid

import gymnasium as gym
import numpy as np
import pytest

from rlvisitor.app.workflows.diagnose import context as context_module
from rlvisitor.app.workflows.diagnose.experiments.failures import search
from rlvisitor.app.workflows.diagnose.experiments.failures.sampling import TrialSampler
from tests.support.envs import Dot
from tests.support.experiments import run_experiment
from tests.support.held_objects import release_held_objects
from tests.support.start_states import StartStateEnv, create_constant_policy
from tests.support.trajectory_files import write_arrays


@pytest.fixture
def search_failures(workspace, monkeypatch):
    """Return a function that records a checkpoint for each of `actions`, and searches the last."""
    env_id = f"StartState{uuid.uuid4().hex}-v0"
    monkeypatch.setattr(TrialSampler, "scale", 1)
    for name in ("INITIAL_SAMPLE_SIZE", "MAX_RANDOM_SAMPLE_SIZE", "CONFIRMATION_SAMPLE_SIZE"):
        monkeypatch.setattr(search, name, 60)

    def record_and_search(actions=(0,), **env_args):
        gym.register(env_id, StartStateEnv, kwargs=env_args)
        options = {"name": "run", "episodes": 5, "greedy": True, "frames": False, "outputs": "logits"}
        agents = [
            workspace.record(create_constant_policy(action, 1.0 + step), env_id, step=step, **options)[0]
            for step, action in enumerate(actions)
        ]
        return run_experiment(workspace.store, agents[-1].id, "failures")["failures"], agents

    yield record_and_search
    gym.registry.pop(env_id, None)


def test_names_true_feature_and_first_checkpoint(workspace, search_failures, monkeypatch):
    # With three loaded checkpoints, the first affected one is found only by bisection.
    monkeypatch.setattr(context_module, "AGENT_CACHE_SIZE", 3)
    result, agents = search_failures(actions=(0, 1, 1, 0, 0))
    finding = result.finding
    assert (result.status, finding.kind, finding.cause.name) == ("found", "start-state-failure", "obs_1")
    assert (finding.cause.first_checkpoint, finding.other) == (agents[3].id, agents[2].id)
    assert finding.cause.measurements["failure_rate"] == pytest.approx(0.3, abs=0.1)
    assert f"rlvisitor critical-step {finding.episode}" in finding.advice
    scatter, history = result.charts
    assert [marker.value for marker in scatter.markers] == [pytest.approx(0.4, abs=0.05)]
    assert history.series[0].y == (1, 0, 1, 1)
    steps = workspace.query(finding.cause.measurements["query"]).steps
    assert set(steps[steps.episode == finding.episode].outcome) == {"failure"}


def test_guided_seeds_find_rare_cause_without_biasing_rate(search_failures, monkeypatch):
    monkeypatch.setattr(search, "MAX_GUIDED_ROUNDS", 2)
    monkeypatch.setattr(search, "SCREENING_ROUND_SIZE", 150)
    monkeypatch.setattr(search, "TARGET_INSIDE_COUNT", 6)
    result, _ = search_failures(condition="rare", length=search.MIN_SCREENED_LENGTH)
    assert result.finding.cause.name == "obs_2"
    assert result.finding.cause.measurements["failure_rate"] < 0.05
    assert any(detail.startswith("Guided search") for detail in result.details)


def test_logged_hidden_parameter_is_start_feature(search_failures):
    result, _ = search_failures(condition="hidden", logs_hidden=True)
    assert result.finding.cause.name == "info_wind"


def test_rule_on_early_step_is_only_noted(search_failures):
    result, _ = search_failures(condition="hidden")
    assert (result.status, result.finding) == ("noted", None)
    assert "obs_4 > " in result.sentence
    assert "at step 1 " in result.sentence


def test_low_return_mode_stands_in_for_unknown_outcomes(search_failures):
    result, _ = search_failures(signal="return")
    assert result.finding.cause.name == "obs_1"
    assert "Outcomes are unknown" in result.finding.evidence
    assert "critical-step" not in result.finding.advice


@pytest.mark.parametrize(
    ("env_args", "expected_status"),
    [
        ({"condition": "never"}, "passed"),
        ({"condition": "always"}, "noted"),
        ({"signal": "smooth"}, "untested"),
    ],
)
def test_reports_no_cause_without_separate_failures(search_failures, env_args, expected_status):
    result, _ = search_failures(**env_args)
    assert (result.status, result.finding) == (expected_status, None)


def test_environment_that_ignores_seed_rules_out_replays(search_failures):
    result, agents = search_failures(actions=(1, 0), ignores_seed=True)
    assert (result.finding.cause.name, result.finding.cause.first_checkpoint) == ("obs_1", agents[1].id)
    assert any("does not replay" in detail for detail in result.details)
    assert "critical-step" not in result.finding.advice


def test_imported_episodes_are_split_into_search_and_confirmation(workspace, tmp_path):
    starts = np.random.default_rng(0).uniform(-1, 1, (80, 3))
    terminals = np.tile([False, True], len(starts))
    arrays = {
        "observations": starts.repeat(2, axis=0),
        "actions": np.zeros(len(terminals), int),
        "rewards": np.zeros(len(terminals)),
        "terminals": terminals,
        "timeouts": np.zeros_like(terminals),
        "infos/is_success": terminals & (np.abs(starts[:, 2]) < 0.6).repeat(2),
    }
    [agent] = workspace.import_(write_arrays(tmp_path / "data.npz", arrays))
    finding = run_experiment(workspace.store, agent.id, "failures")["failures"].finding
    assert finding.cause.measurements["rule"].startswith("abs(obs_2) > 0.")
    assert "held-out" in finding.evidence
    assert "critical-step" not in finding.advice


class DotWithLives(Dot):
    """Loses one of two lives every five steps."""

    def reset(self, *, seed=None, options=None):
        self.t = -1
        return super().reset(seed=seed)[0], {"lives": 2}

    def step(self, action):
        self.t += 1
        return super().step(action)[0], 0.0, self.t == 10, False, {"lives": 2 - self.t // 5}


def test_image_observations_report_lost_lives(workspace):
    [agent] = workspace.record(lambda observation: 0, DotWithLives, episodes=2, frames=False)
    release_held_objects(agent.spec)
    result = run_experiment(workspace.store, agent.id, "failures")["failures"]
    assert "4 lives in 2 episodes, after a median of 5 steps" in result.sentence
    assert result.charts[0].series[0].y == (5, 5)
    assert any("start image" in detail for detail in result.details)
