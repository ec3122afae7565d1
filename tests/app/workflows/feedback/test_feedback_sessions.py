import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from filelock import FileLock, Timeout
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3 import DQN, PPO
from typer.testing import CliRunner

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.envs.builtin_ids import GRIDWORLD_ENV_ID
from rlvisitor.analysis.feedback.online_learner import DisplayInterval
from rlvisitor.app.cli.main import cli
from rlvisitor.app.workflows.feedback import request_handler
from rlvisitor.app.workflows.feedback.session import FeedbackSession
from rlvisitor.app.workflows.feedback.session_setup import FeedbackSessionOptions, create_session
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import record_agent_in_process
from rlvisitor.cache.repositories.feedback_sessions import Journal
from tests.support.envs import Corridor, Dot, create_linear_policy
from tests.support.files import snapshot_directory
from tests.support.gridworld import CONDITIONS, compute_optimal_action_fraction

ZOO_DIRECTORY = Path(__file__).parents[5] / "shared" / "real" / "zoo"


def run_command(workspace, *arguments):
    result = CliRunner().invoke(
        cli,
        [*map(str, arguments), "--workspace", str(workspace.store.root), "--json"],
        catch_exceptions=False,
    )
    return json.loads(result.stdout)


def send_request(workspace, session_id, **request):
    return request_handler.handle_request(
        workspace.store, session_id, request_handler.SessionRequest(**request)
    )


def build_press(key, value, step):
    return {"key": key, "value": value, "shown": [(step, 1, 0)]}


def read_actions(workspace, agent):
    return [
        workspace.episode(info.id).actions.tolist()
        for info in workspace.store.load_catalog().get_agent(agent).episodes
    ]


@pytest.mark.parametrize("method", ["tamer", "coach"])
def test_gridworld_optimal_fraction_by_condition(workspace, method):
    modelled, ignored, inverted = (
        compute_optimal_action_fraction(workspace.store, method, 0, **options)
        for options in CONDITIONS.values()
    )
    assert modelled == 1 > ignored > 0.4 > 0.15 > inverted


def test_tamer_sarsa_without_influence_equals_sarsa(workspace):
    def train(method, **options):
        summary = workspace.teach(GRIDWORLD_ENV_ID, method, episodes=12, **options)
        return summary.returns, read_actions(workspace, summary.agent)

    sarsa_result = train("sarsa", invert=True)
    for method in ("shaping", "biasing", "sharing", "augmenting"):
        assert train(method, influence=0) == sarsa_result
    assert sum(train("biasing")[0]) > sum(sarsa_result[0])


def test_teach_command_saves_agent_that_supports_other_analyses(workspace, tmp_path):
    [trainer] = workspace.record(
        create_linear_policy(0, 0.5, 3, 1), "CartPole-v1", episodes=1, outputs="logits"
    )
    arguments = (
        "teach",
        "--env",
        "CartPole-v1",
        "--method",
        "tamer",
        "--trainer",
        trainer.id,
        "--episodes",
        8,
    )
    result, inverted_result = (
        run_command(workspace, *arguments),
        run_command(workspace, *arguments, "--invert"),
    )
    catalog = workspace.store.load_catalog()
    trained, inverted_agent = (
        catalog.get_agent(result["agent"]),
        catalog.get_agent(inverted_result["agent"]),
    )
    assert trained.mean_return > 100 > 20 > inverted_agent.mean_return
    episode = workspace.episode(trained.episodes[0].id)
    assert (episode.arrays["preferences"].take(np.arange(20)).argmax(axis=1) == episode.actions[:20]).all()
    assert {"q_values", "probabilities", "value"}.isdisjoint({*episode.arrays, *episode.scalars})
    assert np.abs(workspace.explain(episode.info.id, 9).parts[""]).sum() > 0
    assert workspace.counterfactual(episode.info.id, 9).valid
    assert workspace.diff(trainer.id, trained.id).disagreement < 0.4

    rows = run_command(workspace, "feedback", "--lesson", result["id"], "--out", tmp_path / "all.csv")["rows"]
    exported = pd.read_csv(tmp_path / "all.csv")
    assert len(exported) == rows == pytest.approx(result["steps"] / 2, rel=0.15)
    assert exported["simulated"].all() and (exported["credit"] == 1).all()
    # Replaying the journal gives identical weights, and so the same agent id.
    assert (
        run_command(workspace, "feedback", "--lesson", result["id"], "--keep")["lessons"][0]["agent"]
        == trained.id
    )


@pytest.mark.skipif(not ZOO_DIRECTORY.exists(), reason="needs a copy of DLR-RM/rl-trained-agents")
def test_teach_mountain_car_with_zoo_dqn_trainer(workspace):
    [trainer] = workspace.record(ZOO_DIRECTORY / "dqn/MountainCar-v0_1", episodes=1)
    summary = workspace.teach("MountainCar-v0", trainer=trainer.id)
    assert workspace.store.load_catalog().get_agent(summary.agent).mean_return >= -130
    assert workspace.teach(trainer=trainer.id, invert=True, episodes=5).returns == [-200] * 5


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_untrained_copy_of_image_agent_matches_original(workspace, algorithm, monkeypatch):
    monkeypatch.setitem(
        gym.registry, "Dot-v0", gym.envs.registration.EnvSpec("Dot-v0", Dot, max_episode_steps=40)
    )
    with pytest.raises(VisitorError, match="frozen features"):
        create_session(workspace.store, FeedbackSessionOptions(env="Dot-v0"), render_frames=False)
    monkeypatch.setattr("rlvisitor.app.workflows.feedback.session_setup.FEATURE_SAMPLE_STEPS", 50)
    model = algorithm("CnnPolicy", Dot(), seed=0, **({"buffer_size": 1} if algorithm is DQN else {}))
    model.exploration_rate = 0.3
    [original] = workspace.record(model, "Dot-v0", episodes=2, greedy=False)
    session_id = create_session(
        workspace.store, FeedbackSessionOptions(start=original.id), render_frames=False
    )
    session = FeedbackSession(workspace.store, session_id, render_frames=False)
    record_agent_in_process(
        workspace.store, copy := session.save_policy(), RecordOptions(episodes=2, greedy=False), False
    )
    assert read_actions(workspace, copy) == read_actions(workspace, original.id)
    assert (
        workspace.explain(workspace.store.load_catalog().get_agent(copy).episodes[0].id, 0).method
        == "grad-cam"
    )
    session.advance()
    first_step = session.online_learner.get_step(0)
    for key in "abcdef":
        session.add_feedback(key, -1, [DisplayInterval(0, 1, 0)])
    assert session.online_learner.learner.select_action(first_step.state) != first_step.action


def test_key_press_credits_displayed_steps_once_and_can_be_undone(workspace):
    session_id = create_session(
        workspace.store, FeedbackSessionOptions(env=GRIDWORLD_ENV_ID), render_frames=True
    )
    assert (
        send_request(workspace, session_id, presses=[build_press("early", 1, 0)])["last_feedback"]["steps"]
        == []
    )
    frames = send_request(workspace, session_id, step_count=0, frames=4)["frames"]
    # Step 3 has been taken, but not yet displayed.
    intervals = [(0, 1.1, 0.6), (1, 0.6, 0.1), (2, 0.1, 0)]
    for _ in range(2):
        response = send_request(
            workspace, session_id, presses=[{"key": "a", "value": -1, "shown": intervals}], displayed_step=1
        )
    assert [(step, credit) for step, _, _, credit in response["last_feedback"]["steps"]] == [
        (0, "33%"),
        (1, "67%"),
    ]
    assert response["feedback_summary"] == "1 good, 1 bad"
    undo = {"key": "u", "value": 0}
    assert response["preferences"]["bars"][frames[1]["preferences"]["action"]][2] in ("-0.13", "-0.20")
    assert (
        send_request(workspace, session_id, presses=[undo], displayed_step=1)["preferences"]
        == frames[1]["preferences"]
    )
    # The response was lost, so the undo is sent again, to a server that has restarted.
    request_handler._session_cache.clear()
    assert send_request(workspace, session_id, presses=[undo])["feedback_summary"] == "1 good, 0 bad"
    assert workspace.feedback(session_id)["undone"].tolist() == [False, True, True]
    assert send_request(workspace, session_id, step_count=2, frames=1)["is_stale"]


@settings(max_examples=15)
@given(
    st.sampled_from(["tamer", "coach", "shaping"]),
    st.lists(
        st.tuples(st.booleans(), st.sampled_from(["step", "step", "step", "good", "bad", "undo", "crash"])),
        max_size=25,
    ),
)
def test_session_state_agrees_across_clients_and_restart(tmp_path_factory, method, operations):
    store = Workspace(tmp_path_factory.mktemp("session")).store
    session_id = create_session(
        store,
        FeedbackSessionOptions(env=GRIDWORLD_ENV_ID, method=method, trainer="shortest-path"),
        render_frames=False,
    )
    reference = FeedbackSession(
        store,
        create_session(
            store,
            FeedbackSessionOptions(env=GRIDWORLD_ENV_ID, method=method, trainer="shortest-path"),
            render_frames=False,
        ),
        False,
    )
    clients = [FeedbackSession(store, session_id, False) for _ in range(2)]
    for index, (client_index, operation) in enumerate(operations):
        for session in (clients[client_index], reference):
            with session.transaction():
                target_step_count = session.online_learner.step_count + (7 if operation == "step" else 0)
                while session.online_learner.step_count < target_step_count:
                    session.advance()
                if operation in ("good", "bad"):
                    session.add_feedback(
                        f"k{index}",
                        1 if operation == "good" else -1,
                        [DisplayInterval(target_step_count - 1, 1, 0)],
                    )
                if operation == "undo":
                    session.undo()
        if operation == "crash":
            with (store.root / "lessons" / session_id / "journal.jsonl").open("ab") as journal:
                journal.write(b'{"kind":"feedback","id":"truncat')
    with (restarted := FeedbackSession(store, session_id, False)).transaction():
        assert np.array_equal(
            restarted.online_learner.learner.get_head_weights(),
            reference.online_learner.learner.get_head_weights(),
        )
    assert len(Journal(store, session_id).read_new_events("feedback")) >= sum(
        operation in ("good", "bad") for _, operation in operations
    )


class GlobalRngCorridor(Corridor):
    def step(self, action):
        observation, _, *other_results = super().step(action)
        return observation, np.random.random(), *other_results  # noqa: NPY002


def test_session_replays_env_that_uses_global_rng(workspace, monkeypatch):
    spec = gym.envs.registration.EnvSpec("GlobalRng-v0", GlobalRngCorridor, max_episode_steps=5)
    monkeypatch.setitem(gym.registry, "GlobalRng-v0", spec)
    monkeypatch.setattr("rlvisitor.app.workflows.feedback.session_setup.FEATURE_SAMPLE_STEPS", 20)
    session_id = create_session(
        workspace.store, FeedbackSessionOptions(env="GlobalRng-v0"), render_frames=True
    )
    send_request(workspace, session_id, step_count=0, frames=12)
    assert len({*workspace.keep(session_id).returns}) == 2


def test_save_session_releases_journal_lock_during_replay(workspace, monkeypatch):
    summary, replay_event = workspace.teach(GRIDWORLD_ENV_ID, episodes=1), FeedbackSession._replay_event
    lock = FileLock(workspace.store.root / "lessons" / summary.id / "journal.lock", blocking=False)
    was_lock_free = []

    def probe_lock_and_replay(session, event):
        try:
            with lock:
                was_lock_free.append(True)
        except Timeout:
            was_lock_free.append(False)
        replay_event(session, event)

    monkeypatch.setattr(FeedbackSession, "_replay_event", probe_lock_and_replay)
    assert workspace.keep(summary).agent == summary.agent
    assert set(was_lock_free) == {True}


def test_non_terminating_agent_is_recorded_with_session_step_limit(workspace, monkeypatch):
    monkeypatch.setattr("rlvisitor.app.workflows.feedback.simulated_training.VECTOR_STEP_CAP", 7)
    session_id = create_session(
        workspace.store, FeedbackSessionOptions(env="CliffWalking-v1"), render_frames=False
    )
    assert {*map(len, read_actions(workspace, workspace.keep(session_id).agent))} == {7}


def test_keyboard_interrupt_saves_policy_and_ends_comparison(workspace):
    def interrupt(stage, fraction):
        if "episode 2" in stage:
            raise KeyboardInterrupt

    interrupted_workspace = Workspace(workspace.store.root, progress=interrupt)
    assert len((summary := interrupted_workspace.teach(GRIDWORLD_ENV_ID)).returns) == 2 and summary.agent
    assert len(interrupted_workspace.race(GRIDWORLD_ENV_ID)) == 1


def test_deletion_or_corruption_affects_only_its_session(workspace):
    first = workspace.teach("Gridworld", episodes=1)
    workspace.delete(first.id)
    second, third = (
        workspace.teach(start=first.agent, episodes=1),
        workspace.teach(GRIDWORLD_ENV_ID, episodes=1),
    )
    assert second.title.startswith("Lesson 2 ")
    send_request(workspace, third.id)
    cached_session = request_handler._session_cache[workspace.store, third.id]
    workspace.delete(first.agent)
    with pytest.raises(VisitorError, match=r"Lesson 2 .* its base agent"):
        send_request(workspace, second.id)
    journal = workspace.store.root / "lessons" / second.id / "journal.jsonl"
    journal.write_bytes(journal.read_bytes().replace(b"\n{", b"\n?", 1))
    with pytest.warns(match="line 2 cannot be read"):
        workspace.feedback(second.id)
    assert run_command(workspace, "feedback", "--lesson", third.id)["rows"]
    assert request_handler._session_cache[workspace.store, third.id] is cached_session


def test_corrected_copy_is_recorded_in_condition_of_rated_steps(workspace):
    [agent] = workspace.record(create_linear_policy(0, 0, 1, 0), "CartPole-v1", episodes=3, outputs="logits")
    # No episode reaches the step cap, so only the condition holds it.
    options = RecordOptions(episodes=2, seed=7, max_steps=400, greedy=False)
    record_agent_in_process(workspace.store, agent.id, options, False, {"sutton_barto_reward": True})
    default_group, other_group = workspace.agents()[0].conditions
    spans = {default_group.episodes[0].id: [(0, 2)], other_group.episodes[1].id: [(0, 3)]}
    workspace.labels.add("drift", spans)
    result = workspace.correct(agent.id, label="drift")
    [copy_group] = workspace.store.load_catalog().get_agent(result.agent).conditions
    assert copy_group.name == other_group.name == "sampled, max 400 steps, sutton_barto_reward=True"
    assert {info.seed: info.total_reward for info in copy_group.episodes} == {7: -1, 8: -1}


def test_correct_changes_copy_only_at_rated_steps(workspace):
    [agent] = workspace.record(
        create_linear_policy(0, 0.5, 3, 1), "CartPole-v1", episodes=3, max_steps=100, outputs="logits"
    )
    episode, original_files = (
        agent.episodes[1].id,
        snapshot_directory(workspace.store.root / "agents" / agent.id),
    )
    workspace.labels.add("drift", {episode: [(40, 50)]})
    result = run_command(workspace, "correct", agent.id, "--label", "drift", "--instead", "left")
    assert (result["steps"], result["obeyed"]) == (10, 1)
    assert result["changed_elsewhere"] < 0.1
    assert snapshot_directory(workspace.store.root / "agents" / agent.id) == original_files
    old_actions, new_actions = (
        read_actions(workspace, agent.id),
        read_actions(workspace, result["agent"]),
    )
    divergence_step = 40 + old_actions[1][40:].index(1)
    assert (new_actions[0], new_actions[2], new_actions[1][: divergence_step + 1]) == (
        old_actions[0],
        old_actions[2],
        [*old_actions[1][:divergence_step], 0],
    )
    rows = workspace.feedback(result["lesson"])
    assert rows.query("feedback == 1")[["episode", "t", "action"]].values.tolist() == [
        [episode, t, 0] for t in range(40, 50)
    ]
    second_correction = workspace.correct(result["agent"], {f"{result['agent']}_s1-greedy": [(0, 1)]})
    assert read_actions(workspace, second_correction.agent)[1][0] != old_actions[1][0]
    for options, message in (
        ({"steps": {episode: [(90, 101)]}}, "only 100 steps"),
        ({"label": "none"}, "contains no steps"),
        ({"label": "none", "link": f"focus=agent:{agent.id}"}, "contains no steps"),
        ({"label": "drift", "finding": "stall"}, "contains no steps"),
        ({}, "Select the steps either"),
    ):
        with pytest.raises(VisitorError, match=message):
            workspace.correct(agent.id, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": "Pendulum-v1"}, "those of Pendulum-v1 are continuous"),
        ({"env": "SWM-v0"}, "cannot be rendered"),
        ({"env": "Nowhere-v0"}, "unknown"),
        ({"env": GRIDWORLD_ENV_ID, "trainer": "nobody"}, "no agent 'nobody'"),
        ({"env": "CartPole-v1", "trainer": "shortest-path"}, "only in Gridworld"),
        ({"env": GRIDWORLD_ENV_ID, "earliest": 1}, "requires `latest` > `earliest`"),
    ],
)
def test_create_session_invalid_options(workspace, options, message):
    with pytest.raises(VisitorError, match=message):
        create_session(workspace.store, FeedbackSessionOptions(**options), render_frames=True)
    assert not workspace.store.exists
