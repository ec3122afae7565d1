"""Stress tests of stored agents, and the replays and listings of their perturbed conditions."""

import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
from typer.testing import CliRunner

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.diagnosis.comparability import find_differences
from rlvisitor.app.cli.agent_listing import format_agent_table
from rlvisitor.app.cli.main import cli
from rlvisitor.app.runtime.process_pool import PersistentWorker
from rlvisitor.app.workflows.common.policy_loading import create_observation_reader
from rlvisitor.app.workflows.critical_step import search
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import record_agent_in_process
from rlvisitor.app.workflows.stress import stress_test
from rlvisitor.app.workflows.stress.results import load_report
from tests.support.files import snapshot_directory
from tests.support.held_objects import release_held_objects
from tests.support.perturbation_wrappers import EXIT, HANG, RAISE
from tests.support.stored_agents import add_stump, snapshot_episodes

WRAPPERS = "tests.support.perturbation_wrappers"
SWEEPS = {"action-delay": [0, 3], "observation-noise": [0.2], "action-noise": [0.5], "mass-scale": [1, 2]}


@pytest.fixture(scope="module")
def stress_directory(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("stress") / "workspace")
    workspace.stress_test(add_stump(workspace), SWEEPS, episodes=5, workers=1)
    return workspace.store.root


@pytest.fixture
def tested_workspace(stress_directory, tmp_path):
    return Workspace(shutil.copytree(stress_directory, tmp_path / "tested"))


def get_first_episode(workspace, perturbation_text):
    group = workspace.agents()[0].find_group(f"deterministic, {perturbation_text}")
    return workspace.episode(group.episodes[0].id)


def play_delayed_stump(seed, delay):
    env, actions, done = gym.make("CartPole-v1"), [], False
    observation = env.reset(seed=seed)[0]
    while not done:
        actions.append(int(observation[2] > 0))
        observation, _, done, _, _ = env.step(actions[max(0, len(actions) - 1 - delay)])
    return len(actions)


def test_results_match_plain_loop_and_repeat_runs_nothing(tested_workspace, monkeypatch):
    monkeypatch.delattr(PersistentWorker, "__call__")
    [agent], root = tested_workspace.agents(), tested_workspace.store.root
    expected_files = [snapshot_directory(root / name) for name in ("agents", "results")]
    arguments = ["--perturbation", "action-delay=0,3", "--episodes", "5", "--workspace", str(root), "--json"]
    output = CliRunner().invoke(cli, ["stress-test", agent.id, *arguments], catch_exceptions=False).stdout
    keys = "perturbation", "strength", "episodes", "mean_return", "success_rate"
    assert [[result[key] for key in keys] for result in json.loads(output)["results"]] == [
        ["action-delay", delay, 5, np.mean([play_delayed_stump(seed, delay) for seed in range(5)]), 0]
        for delay in (0, 3)
    ]
    assert [snapshot_directory(root / name) for name in ("agents", "results")] == expected_files


def test_neutral_strength_gives_the_episodes_of_record(tested_workspace, workspace):
    record_agent_in_process(workspace.store, add_stump(workspace), RecordOptions(), trust=False)
    assert snapshot_episodes(workspace).items() <= snapshot_episodes(tested_workspace).items()


def test_episodes_hold_policy_actions_perturbed_observations_and_true_states(tested_workspace):
    episode = get_first_episode(tested_workspace, "action-delay=3")
    assert (episode.actions == (episode.observations[:-1, 2] > 0)).all()
    assert (episode.scalars["info_executed_action"][3:] == episode.actions[:-3]).all()
    episode = get_first_episode(tested_workspace, "observation-noise=0.2")
    assert (episode.actions == (episode.observations[:-1, 2] > 0)).all()
    env = gym.make("CartPole-v1")
    true_states = [env.reset(seed=0)[0], *(env.step(int(action))[0] for action in episode.actions)]
    steps = np.arange(len(episode) + 1)
    assert (episode.read_states(steps)[""] == true_states).all()
    store = tested_workspace.store
    spec = store.read_agent_spec(episode.info.agent).model_copy(update={"name": "copy"})
    for agent_id in (episode.info.agent, store.add_agent(spec, store.read_agent_files(episode.info.agent))):
        assert (create_observation_reader(store, agent_id, episode)(steps)[""] == episode.observations).all()


@pytest.mark.parametrize(
    "text", ["action-delay=3", "observation-noise=0.2", "action-noise=0.5", "mass-scale=2"]
)
def test_frames_and_what_if_replay_the_perturbation(tested_workspace, text):
    episode = get_first_episode(tested_workspace, text)
    assert episode.info.has_deferred_frames and episode.frames[len(episode)].ndim == 3
    result = tested_workspace.what_if(episode.info.id, 5, action=1, rollouts=2)
    if "noise" not in text:
        assert set(result.unchanged.returns) == {len(episode) - 5}


def test_perturbed_conditions_stay_out_of_listings_findings_and_rankings(tested_workspace):
    name = "deterministic, action-delay=3"
    [agent] = tested_workspace.record(tested_workspace.agents()[0], more=True, condition=name, workers=1)
    assert agent.find_group(name).returns == [play_delayed_stump(seed, 3) for seed in range(10)]
    assert (agent.default_group.name, len(agent.conditions)) == ("deterministic", 5)
    table = format_agent_table([agent], explain_unknown=False)
    assert "4 perturbed conditions" in table and "action-delay" not in table
    assert {finding.condition for finding in tested_workspace.findings()} == {"deterministic"}
    assert {finding.condition for finding in tested_workspace.findings(condition=name)} == {name}
    differences = find_differences(agent, agent.select_condition(name))
    assert differences.condition == [("no perturbation", "action-delay=3")]
    tested_workspace.delete(agent, condition="deterministic")
    assert tested_workspace.agents()[0].default_group.name == name


@pytest.mark.parametrize("text", ["action-delay=3", "observation-noise=0.2", "action-noise=0.5"])
def test_critical_step_replays_the_perturbation(tested_workspace, monkeypatch, text):
    monkeypatch.setattr(search, "MIN_POOL_COST_STEPS", np.inf)
    episode = get_first_episode(tested_workspace, text)
    result = tested_workspace.critical_step(episode.info, hold=3, horizon=2)
    assert None not in [point.rescue_rate for point in result.curve]
    what_if = tested_workspace.what_if(
        episode.info, result.t, action=result.action, hold=3, horizon=result.branch_length, reseed=False
    )
    remaining_steps = len(episode) - result.t
    assert (*what_if.unchanged.returns, *what_if.changed.returns) == (remaining_steps, remaining_steps + 2)


def test_deleted_strengths_leave_no_curve(tested_workspace):
    [agent] = tested_workspace.agents()
    tested_workspace.delete(agent, condition="deterministic, action-delay=3")
    report = load_report(tested_workspace.store, tested_workspace.agents())
    assert ({curve.perturbation for curve in report.curves}, report.notes) == (
        SWEEPS.keys() - {"action-delay"},
        (),
    )
    [result] = tested_workspace.stress_test(agent, "observation-delay=0", episodes=5).results
    assert (result.strength, result.episodes) == (0, 5)


def test_merge_copies_sweeps(tested_workspace, workspace):
    workspace.merge(tested_workspace)
    report = load_report(workspace.store, workspace.agents())
    assert {curve.perturbation for curve in report.curves} == SWEEPS.keys()
    assert report == load_report(tested_workspace.store, tested_workspace.agents())


def test_env_argument_is_the_condition_of_record(workspace):
    agent_id, env_args = add_stump(workspace), {"sutton_barto_reward": True}
    record_agent_in_process(workspace.store, agent_id, RecordOptions(episodes=2), False, env_args)
    report = workspace.stress_test(agent_id, "env.sutton_barto_reward=True", episodes=2, workers=1)
    [agent], [curve] = workspace.agents(), report.curves
    assert [(result.strength, result.mean_return) for result in report.results] == [(True, -1)]
    assert (len(agent.episodes), curve.reference.mean_return) == (4, 46)


def test_default_run_skips_what_does_not_fit_and_stops_after_budget(workspace, monkeypatch):
    monkeypatch.setattr(stress_test, "DEFAULT_BUDGET_SECONDS", 1e-9)
    report = workspace.stress_test(add_stump(workspace), workers=1)
    assert report.skipped.keys() == {"friction-scale", "image-occlusion", "image-brightness"}
    assert (len(report.curves), {result.episodes for result in report.results}) == (7, {1})
    assert "fewer episodes than requested" in report.notes[0]


@pytest.mark.parametrize(
    ("text", "trust", "reason"),
    [
        ("image-occlusion=0.1", False, "contain no image"),
        (f"{WRAPPERS}.Faulty=0", False, "needs --trust"),
        ("env.wind=1,2", False, "unexpected keyword argument 'wind'"),
        (f"{WRAPPERS}.stack_frames=2", True, "changes the observation space"),
    ],
)
def test_misfit_is_rejected_before_any_episode(tmp_path, text, trust, reason):
    workspace = Workspace(tmp_path / "workspace", trust=trust)
    with pytest.raises(VisitorError, match=f"does not fit run · stump: .*{reason}"):
        workspace.stress_test(add_stump(workspace), ["action-delay=1", text])
    assert workspace.agents()[0].episodes == ()


def test_agent_without_policy_is_rejected(workspace):
    [agent] = workspace.record(lambda _observation: 0, "CartPole-v1", episodes=1, frames=False)
    release_held_objects(agent.spec)
    with pytest.raises(VisitorError, match="but not its policy"):
        workspace.stress_test(agent)


def test_crash_and_hang_are_results_of_their_strengths(tmp_path):
    workspace = Workspace(tmp_path / "workspace", trust=True)
    sweeps = {f"{WRAPPERS}.Faulty": [0, RAISE, EXIT, HANG, 4]}
    report = workspace.stress_test(add_stump(workspace), sweeps, episodes=2, workers=1, timeout=6)
    assert [(result.mean_return, result.error) for result in report.results] == [
        (46, None),
        (None, "On seed 0, the simulator failed: RuntimeError: the solver diverged"),
        (None, "On seed 0, the simulator's process crashed, or ran out of memory."),
        (None, "On seed 0, the simulator hung: no step within 6 s (--timeout)."),
        (46, None),
    ]
    assert load_report(workspace.store, workspace.agents()) == report


def test_interruption_keeps_finished_episodes(tmp_path):
    def interrupt_run(message, _fraction):
        if message.startswith("Played 4 "):
            raise KeyboardInterrupt

    workspace = Workspace(tmp_path / "workspace", progress=interrupt_run)
    with pytest.raises(KeyboardInterrupt):
        workspace.stress_test(add_stump(workspace), "action-delay=0,1", episodes=50, workers=1)
    assert [result.episodes for result in load_report(workspace.store, workspace.agents()).results] == [2, 2]


def test_edited_wrapper_does_not_reuse_its_episodes(workspace, tmp_path, monkeypatch):
    source_path = tmp_path / "edited_wrapper.py"
    source_path.write_text("def wrap(env, strength):\n    return env\n")
    monkeypatch.syspath_prepend(tmp_path)
    agent_id, workspace = add_stump(workspace), Workspace(workspace.store.root, trust=True)
    for _ in range(2):
        workspace.stress_test(agent_id, "edited_wrapper.wrap=1", episodes=1, workers=1)
    source_path.write_text("def wrap(env, strength):\n    return env.unwrapped\n")
    condition_name = "deterministic, edited_wrapper.wrap=1"
    with pytest.raises(VisitorError, match=f"has changed .* --condition '{condition_name}'$"):
        workspace.stress_test(agent_id, "edited_wrapper.wrap=1", episodes=1, workers=1)
    workspace.delete(agent_id, condition=condition_name)
    assert workspace.stress_test(agent_id, "edited_wrapper.wrap=1", episodes=1, workers=1).results[0].episodes
