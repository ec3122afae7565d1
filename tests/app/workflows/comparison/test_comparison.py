"""Policy diff, DISAGREEMENTS and What if, checked against the real models and environments."""

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.envs.replay_prefix import reseed_env_rngs
from rlvisitor.app.demos import DEMOS
from rlvisitor.app.workflows.common.policy_loading import create_observation_reader
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import record_agent_in_process
from rlvisitor.cache.derived.branch_rollouts import BranchCache
from tests.support.envs import Corridor, create_linear_policy, move_right
from tests.support.held_objects import release_held_objects

GOOD_WEIGHTS, POOR_WEIGHTS = (0.1, 0.5, 10, 2), (0, 0, 1, 0)


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """A workspace, and a poor and a good linear CartPole policy of one run."""
    workspace = Workspace(tmp_path_factory.mktemp("checkpoints"))
    agents = [
        workspace.record(
            create_linear_policy(*weights),
            "CartPole-v1",
            episodes=2,
            name="run",
            step=step,
            outputs="q_values",
        )[0]
        for step, weights in ((1, POOR_WEIGHTS), (2, GOOD_WEIGHTS))
    ]
    return workspace, *agents


def simulate_cartpole(seed, actions, weights, policy_steps):
    """Return the states of Gymnasium's CartPole under `actions`, and then under a linear policy."""
    env = gym.make("CartPole-v1")
    states = [env.reset(seed=seed)[0]]
    for t in range(len(actions) + policy_steps):
        action = actions[t] if t < len(actions) else np.dot(states[-1], weights) > 0
        state, _, terminated, _, _ = env.step(int(action))
        states.append(state)
        if terminated:
            break
    return np.array(states)


def test_diff_evaluates_checkpoints_on_labelled_states(checkpoints):
    workspace, _, good = checkpoints
    episode_id = good.episodes[1].id
    workspace.labels.add("middle", {episode_id: [(100, 300)]})
    states = workspace.episode(episode_id).observations[100:300]
    result = workspace.diff(label="middle")
    actions = [states @ weights > 0 for weights in (POOR_WEIGHTS, GOOD_WEIGHTS)]
    assert (result.states, result.disagreement) == (200, pytest.approx(np.mean(actions[0] != actions[1])))
    frequencies = [[*summary.actions.values()][1] for summary in result.stances]
    assert frequencies == pytest.approx(np.mean(actions, axis=1))
    assert result.stances[1].value == pytest.approx(np.maximum(states @ GOOD_WEIGHTS, 0).mean(), rel=1e-4)
    with pytest.raises(VisitorError, match="has the label 'typo'"):
        workspace.diff(label="typo")


def test_diff_applies_each_agents_normalisation_and_hidden_state(workspace):
    envs = [VecNormalize(make_vec_env("CartPole-v1", seed=seed)) for seed in (0, 1)]
    envs[1].obs_rms.mean[:], envs[1].obs_rms.var[:] = 0.05, 0.01
    models = [PPO("MlpPolicy", envs[0], seed=0), PPO("MlpPolicy", envs[1], seed=1)]
    models.append(RecurrentPPO("MlpLstmPolicy", "CartPole-v1", seed=2, policy_kwargs={"lstm_hidden_size": 8}))
    agents = [workspace.record(model, "CartPole-v1", episodes=2)[0] for model in models]
    steps = workspace.steps()
    raw_states = steps.filter(like="obs_").to_numpy(np.float32)
    for model, env, summary in zip(models, envs, workspace.diff().stances, strict=False):
        values = model.policy.predict_values(model.policy.obs_to_tensor(env.normalize_obs(raw_states))[0])
        assert summary.value == pytest.approx(values.mean().item(), abs=1e-4)
    recurrent_summary = workspace.diff(link=f"focus=agent:{agents[2].id}").stances[2]
    recorded_values = steps.query(f"agent == '{agents[2].id}'")["value"]
    assert recurrent_summary.value == pytest.approx(recorded_values.mean(), abs=1e-5)


def test_observation_reader_normalises_whole_frame_stack(workspace):
    env = VecNormalize(VecFrameStack(make_vec_env("CartPole-v1"), 2))
    env.obs_rms.mean[:] = np.arange(8) / 10
    [agent] = workspace.record(PPO("MlpPolicy", env, seed=0), "CartPole-v1", episodes=1)
    episode = workspace.episode(agent.episodes[0].id)
    observations = create_observation_reader(workspace.store, agent.id, episode)(np.arange(len(episode) + 1))
    np.testing.assert_allclose(observations[""], episode.observations, atol=1e-6)


def test_life_loss_resets_hidden_state_in_recording_and_diff(workspace):
    env_id, policy_kwargs = "BreakoutNoFrameskip-v4", {"lstm_hidden_size": 8, "enable_critic_lstm": True}
    models = [
        RecurrentPPO(
            "CnnLstmPolicy",
            make_atari_env(f"ale_py:{env_id}"),
            n_steps=2,
            batch_size=2,
            policy_kwargs=policy_kwargs,
        )
        for _ in range(2)
    ]
    agent, _ = (workspace.record(model, env_id, episodes=1, max_steps=40)[0] for model in models)
    episode, policy = workspace.episode(agent.episodes[0].id), models[0].policy
    reset_step, values = episode.scalars["life_lost"].argmax() + 1, episode.scalars["value"]
    assert reset_step > 1
    zero_state = (torch.zeros(1, 1, 8),) * 2
    observation = torch.from_numpy(episode.observations[reset_step][None])
    expected = policy.predict_values(observation, zero_state, torch.ones(1)).item()
    assert values[reset_step] == pytest.approx(expected, abs=1e-5)
    summary = workspace.diff(link=f"focus=agent:{agent.id}").stances[0]
    assert summary.value == pytest.approx(values.mean(), abs=1e-5)


def test_diff_and_disagreements_reject_incompatible_agents(workspace):
    def record_agent(name, env="CartPole-v1", policy=None, **options):
        policy = policy or create_linear_policy(*GOOD_WEIGHTS)
        return workspace.record(policy, env, episodes=1, max_steps=5, name=name, **options)[0].id

    reference_id = record_agent("reference")
    doubled_env = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda state: 2 * state, None)
    callable_id = record_agent("callable", policy=move_right)
    release_held_objects(workspace.store.read_agent_spec(callable_id))
    for other_id, message in (
        (record_agent("doubled", doubled_env), "wrappers differ"),
        (record_agent("other arguments", env_args={"sutton_barto_reward": True}), "different arguments"),
        (record_agent("other env", "Acrobot-v1", PPO("MlpPolicy", "Acrobot-v1")), "environments differ"),
        (callable_id, "no network to evaluate"),
    ):
        for method in (workspace.diff, workspace.disagreements):
            with pytest.raises(VisitorError, match=message):
                method(reference_id, other_id)
    tripled_env = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda state: 3 * state, None)
    with pytest.raises(VisitorError, match="give different states"):
        workspace.diff(record_agent("doubled", doubled_env), record_agent("tripled", tripled_env))
    record_agent("compatible", policy=create_linear_policy(*POOR_WEIGHTS))
    result = workspace.diff(env="CartPole-v1")
    assert (len(result.stances), result.states, len(result.left_out)) == (2, 3 * 5, 4)


def test_disagreements_rank_by_score_and_branches_match_gymnasium(checkpoints, tmp_path):
    workspace, poor, good = checkpoints
    result = workspace.disagreements(poor.id, good.id, tmp_path / "clips.mp4", count=2, horizon=8)
    states = np.vstack([workspace.episode(info.id).observations[:-1] for info in poor.episodes])
    poor_scores, good_scores = states @ POOR_WEIGHTS, states @ GOOD_WEIGHTS
    disagrees = (poor_scores > 0) != (good_scores > 0)
    assert result.share == pytest.approx(disagrees.mean())
    max_score = (np.abs(poor_scores) + np.abs(good_scores))[disagrees].max()
    assert result.clips[0].score == pytest.approx(max_score)
    for clip in result.clips:
        episode = workspace.episode(clip.episode)
        expected = simulate_cartpole(episode.info.seed, episode.actions[: clip.t], GOOD_WEIGHTS, 8)[clip.t :]
        branch = BranchCache(workspace.store, result.key).open_episode(clip.branch)
        np.testing.assert_array_equal(branch.observations, expected)
    assert imageio_ffmpeg.count_frames_and_secs(tmp_path / "clips.mp4")[0] > 40
    assert workspace.disagreements(good.id, good.id).clips == []


def test_what_if_forced_action_and_agent_switch_match_gymnasium(checkpoints):
    workspace, poor, good = checkpoints
    episode = workspace.episode(good.episodes[0].id)
    forced_result = workspace.what_if(episode.info.id, 50, action=1, hold=12, horizon=100)
    expected_states = simulate_cartpole(0, [*episode.actions[:50], *[1] * 12], GOOD_WEIGHTS, 88)
    assert forced_result.certain
    assert (forced_result.changed.returns, forced_result.changed.setbacks) == ([len(expected_states) - 51], 1)
    assert forced_result.happened.returns == forced_result.unchanged.returns == [100]
    switched_result = workspace.what_if(poor.episodes[0].id, 3, agent=good.id, horizon=1000)
    assert (switched_result.changed.returns, switched_result.happened.returns) == (
        [497],
        [poor.episodes[0].length - 3],
    )
    assert [len(agent.episodes) for agent in workspace.agents()] == [2, 2]


def test_what_if_states_remaining_steps_of_episode(workspace):
    [agent] = workspace.record(
        PPO("MlpPolicy", "Pendulum-v1", seed=0), "Pendulum-v1", episodes=1, frames=False
    )
    result = workspace.what_if(agent.episodes[0].id, 150, action=2, hold=300, horizon=1000)
    assert (result.horizon, result.requested_horizon, result.changed.steps[-1]) == (50, 1000, 50)
    assert "for 50 steps gives a return of" in result.sentence
    assert "over the remaining 50 steps" in result.sentence


def test_diff_disagreements_and_what_if_respect_conditions(workspace):
    def record_agent(weights, step, **options):
        policy = create_linear_policy(*weights)
        options |= {"episodes": 1, "name": "run", "step": step, "outputs": "q_values", "frames": False}
        return workspace.record(policy, "CartPole-v1", **options)[0]

    record_agent(GOOD_WEIGHTS, 2, max_steps=30, seed=1)
    good = record_agent(GOOD_WEIGHTS, 2, max_steps=100)
    poor = record_agent(POOR_WEIGHTS, 1, max_steps=100)
    [poor_episode] = poor.episodes
    short_name, long_name = "deterministic, max 30 steps", "deterministic, max 100 steps"
    result = workspace.diff()
    assert result.conditions == {short_name: 30, long_name: 100 + poor_episode.length}
    assert "The states are from 2 conditions" in result.sentence
    assert workspace.diff(condition=short_name).states == 30
    with pytest.raises(VisitorError, match="has no condition 'typo'"):
        workspace.diff(condition="typo")
    with pytest.raises(VisitorError, match="Did you mean reward"):
        workspace.diff(link="where=rewrd > 0")
    for name in (short_name, long_name):
        clips = workspace.disagreements(good, poor, count=2, horizon=3, condition=name).clips
        assert {clip.episode for clip in clips} == {good.find_group(name).episodes[0].id}
    assert poor_episode.terminated
    assert workspace.what_if(poor_episode.id, 3, agent=good, horizon=1000).changed.returns == [97]


def test_what_if_rollouts_differ_in_stochastic_environment(workspace):
    [agent] = workspace.record(PPO("MlpPolicy", "FrozenLake-v1", seed=0), "FrozenLake-v1", episodes=1)
    result = workspace.what_if(agent.episodes[0].id, 0, action=2, rollouts=12, horizon=30)
    branches = BranchCache(workspace.store, result.key)
    trajectories = {branches.open_episode(f"changed-{index}").observations.tobytes() for index in range(12)}
    assert not result.certain
    assert len(trajectories) > 6
    assert result.against_unchanged.episodes == 12
    assert "Unchanged rollouts, reseeded like the changed ones" in result.sentence


def test_reseed_env_rngs_covers_sticky_actions_and_custom_generators():
    env = gym.make("ale_py:ALE/Breakout-v5", obs_type="ram")

    def run_with_seed(seed):
        env.reset(seed=0)
        env.unwrapped.custom_rng = np.random.RandomState(0)
        rng_was_used = reseed_env_rngs(env, seed)
        final_ram = [env.step(step % 2 + 2)[0] for step in range(60)][-1].tobytes()
        return final_ram, env.unwrapped.custom_rng.rand(), rng_was_used()

    first, repeated, second = map(run_with_seed, (0, 0, 1))
    assert first == repeated
    assert first[0] != second[0]
    assert first[1] != second[1]
    assert first[2]


def test_what_if_atari_rollouts_start_from_recorded_observations(workspace):
    [agent] = workspace.record(DEMOS["mspacman"].directories[0], episodes=1, max_steps=150, frames=False)
    episode = workspace.episode(agent.episodes[0].id)
    result = workspace.what_if(episode.info.id, 120, action=int(episode.actions[120]), rollouts=3, horizon=5)
    for index in range(3):
        branch = BranchCache(workspace.store, result.key).open_episode(f"changed-{index}")
        np.testing.assert_array_equal(branch.observations[:2], episode.observations[120:122])


def test_what_if_cache_is_invalidated_when_frames_are_recorded(workspace):
    [agent] = workspace.record(
        create_linear_policy(*GOOD_WEIGHTS), "CartPole-v1", episodes=1, max_steps=9, outputs="q_values"
    )
    for frames in (False, True):
        options = RecordOptions(episodes=1, seed=1, max_steps=9, frames=frames)
        record_agent_in_process(workspace.store, agent.id, options, False)
        assert workspace.what_if(f"{agent.id}_s1-greedy", 2, action=0, rollouts=1, horizon=2).filmed == frames


def test_what_if_rejects_invalid_requests(checkpoints, workspace, monkeypatch):
    checkpoint_workspace, _, good = checkpoints
    for options, message in (
        ({}, "Give an action"),
        ({"action": "jump"}, "no action 'jump'"),
        ({"action": 0, "t": 500}, "steps 0 to 499"),
        ({"action": 0, "rollouts": 0}, "rollouts"),
    ):
        with pytest.raises(VisitorError, match=message):
            checkpoint_workspace.what_if(good.episodes[0].id, **{"t": 5, **options})
    [custom_env_agent] = workspace.record(
        create_linear_policy(1, 0), gym.Wrapper(Corridor()), episodes=1, max_steps=5
    )
    release_held_objects(custom_env_agent.spec)
    with pytest.raises(VisitorError, match=r"cannot rebuild its environment.*make it permanent"):
        workspace.what_if(custom_env_agent.episodes[0].id, 1, action=0)
    [pendulum] = workspace.record(PPO("MlpPolicy", "Pendulum-v1"), "Pendulum-v1", episodes=1, max_steps=9)
    with pytest.raises(VisitorError, match=r"1 number: .*\(-2 to 2\)"):
        workspace.what_if(pendulum.episodes[0].id, 4, action="2.5")
    monkeypatch.setattr("gymnasium.envs.classic_control.pendulum.DEFAULT_X", 1.0)
    with pytest.raises(VisitorError, match="cannot replay this episode"):
        workspace.what_if(pendulum.episodes[0].id, 4, action="-1.5")
