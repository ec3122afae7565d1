import json
import subprocess

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.trees.evaluation import TreeEvaluator
from rlvisitor.analysis.trees.tree import Tree
from rlvisitor.app.workflows.trees import distillation, experiments, training
from tests.support.browser import COMMAND
from tests.support.envs import create_linear_policy


def load_exported_policy(workspace, agent):
    namespace = {}
    exec(workspace.show_tree(agent).as_python(), namespace)
    return namespace["act"]


def compute_mean_return(act, env_id, episodes):
    env, total_reward = gym.make(env_id), 0
    for seed in range(episodes):
        state, done = env.reset(seed=5000 + seed)[0], False
        while not done:
            state, reward, terminated, truncated, _ = env.step(act(state))
            total_reward, done = total_reward + reward, terminated or truncated
    return total_reward / episodes


def test_tree_command_solves_cartpole_and_exports_python(workspace, tmp_path):
    options = ["--env", "CartPole-v1", "--leaves", "8", "--json", "--workspace", workspace.store.root]
    result = json.loads(subprocess.run([*COMMAND, "tree", *options], capture_output=True).stdout)
    assert (result["leaves"] <= 8, result["steps"] <= 6_000_000) == (True, True)
    act = load_exported_policy(workspace, result["agent"])
    assert compute_mean_return(act, "CartPole-v1", 40) >= 490
    [agent] = workspace.agents()
    episode = workspace.episode(agent.episodes[0].id)
    assert [*map(act, episode.observations[:-1])] == episode.actions.tolist()
    workspace.show_tree(agent.id, tmp_path / "tree.json")
    assert json.dumps(json.loads((tmp_path / "tree.json").read_text())).count('"action"') == result["leaves"]
    assert workspace.counterfactual(episode.info.id, 5).valid
    assert workspace.what_if(episode.info.id, 5, action=0, hold=20).changed.setbacks == 1


def test_dtpo_c_solves_pendulum_within_budget(workspace):
    result = workspace.tree("Pendulum-v1", steps=1_500_000)
    assert (result.steps <= 1_500_000, result.leaves <= 32) == (True, True)
    assert compute_mean_return(load_exported_policy(workspace, result.agent), "Pendulum-v1", 100) > -260


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("Pendulum-v1", {"bins": 3, "faithful": True}),
        ("LunarLanderContinuous-v3", {}),
        ("Blackjack-v1", {}),
        ("Pendulum-v1", {"method": "rpo"}),
    ],
)
def test_tree_saves_best_policy_after_keyboard_interrupt(tmp_path, env, options):
    def interrupt(stage, fraction):
        if "best return" in stage:
            raise KeyboardInterrupt

    workspace = Workspace(tmp_path, progress=interrupt)
    result = workspace.tree(env, steps=20_000, **options)
    [agent] = workspace.agents()
    assert (len(result.curve), agent.id, len(agent.episodes)) == (1, result.agent, 10)
    assert "bins" not in options or set(workspace.episode(agent.episodes[0].id).actions.ravel()) <= {-2, 0, 2}


def test_distil_single_feature_teacher_gives_one_split(workspace, monkeypatch):
    monkeypatch.setattr(distillation, "LEAF_LIMITS", (2,))
    [teacher] = workspace.record(
        create_linear_policy(0, 0, 0, 1), "CartPole-v1", episodes=2, outputs="q_values"
    )
    result = workspace.distil(teacher.id, leaves=4, rounds=2)
    assert [(student.limit, student.leaves, student.agreement > 0.99) for student in result.students] == [
        (2, 2, True),
        (4, 2, True),
    ]
    root = workspace.show_tree(result.agent).as_json()["tree"]
    assert (root["name"], root["threshold"]) == ("pole angular velocity", pytest.approx(0, abs=0.01))


def test_distil_uses_last_frame_without_normalisation(workspace, monkeypatch):
    monkeypatch.setattr(distillation, "LEAF_LIMITS", ())
    env = VecFrameStack(VecNormalize(make_vec_env("CartPole-v1")), 2)
    env.venv.obs_rms.mean[3] = 0.25
    model = PPO("MlpPolicy", env, policy_kwargs={"net_arch": []})
    model.policy.action_net.weight.data[:] = 0
    model.policy.action_net.weight.data[1, 7] = 1
    [teacher] = workspace.record(model, "CartPole-v1", episodes=1)
    root = workspace.show_tree(workspace.distil(teacher.id, leaves=2, rounds=1).agent).as_json()["tree"]
    assert (root["feature"], root["threshold"]) == (3, pytest.approx(0.25, abs=0.02))


def test_bins_study_compares_odd_and_even_counts(workspace, monkeypatch):
    monkeypatch.setitem(experiments.BINS_PRESETS, "quick", experiments.BinsPreset((2, 3), 2, 20_000))
    result = workspace.study("bins")
    assert [(run.bins, run.seed) for run in result.runs] == [(2, 0), (3, 0), (2, 1), (3, 1)]
    assert "The difference is not significant" in result.sentence
    separated_runs = [
        result.runs[0].model_copy(update={"bins": bins, "final_return": bins % 2 * 99 + bins})
        for bins in range(2, 11)
    ]
    assert (
        f"The difference is significant (Mann-Whitney, p = {2 / 126:.3g})"
        in experiments.compare_odd_and_even_bins(separated_runs)
    )


class UnboundedEnv(gym.Env):
    observation_space = action_space = gym.spaces.Box(-np.inf, np.inf, (1,))


class IntegerBoxEnv(UnboundedEnv):
    action_space = gym.spaces.Box(0, 5, (1,), np.int64)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CarRacing-v3", {}, "has image observations"),
        ("CartPole-v1", {"leaves": 1}, "`leaves` must be from 2 to 256, got 1"),
        ("Pendulum-v1", {"bins": 1}, "`bins` must be >= 2, got 1"),
        ("CartPole-v1", {"bins": 3}, "`bins` requires continuous actions"),
        ("CartPole-v1", {"method": "rpo"}, "RPO requires continuous actions"),
        ("Unbounded-v0", {"bins": 3}, "requires a bounded action space"),
        ("IntegerBox-v0", {}, "Box of integers"),
        ("Nowhere-v0", {}, "is unknown"),
    ],
)
def test_tree_invalid_input(workspace, monkeypatch, env, options, message):
    for name, env_class in (("Unbounded-v0", UnboundedEnv), ("IntegerBox-v0", IntegerBoxEnv)):
        monkeypatch.setitem(gym.registry, name, gym.envs.registration.EnvSpec(name, env_class))
    with pytest.raises(VisitorError, match=message):
        workspace.tree(env, **options)
    assert workspace.agents() == []


class PressureEnv(gym.Env):
    """A bandit that rewards a high action[1, 1] at high pressure. It raises after `remaining_steps` steps."""

    observation_space = gym.spaces.Box(101_300, 101_350, (1,))
    action_space = gym.spaces.Box(1000, 1000.4, (2, 2))
    remaining_steps = np.inf

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pressure = self.np_random.uniform(101_305, 101_345, 1).astype(np.float32)
        return self.pressure, {}

    def step(self, action):
        assert self.action_space.contains(action)
        PressureEnv.remaining_steps -= 1
        if PressureEnv.remaining_steps == 0:
            raise RuntimeError("step failed")
        return self.pressure, float((action[1, 1] > 1000.2) == (self.pressure[0] > 101_325)), True, False, {}


def test_tree_supports_offset_spaces_and_saves_best_after_env_error(workspace, monkeypatch):
    monkeypatch.setitem(
        gym.registry, "Pressure-v0", gym.envs.registration.EnvSpec("Pressure-v0", PressureEnv)
    )
    monkeypatch.setattr(PressureEnv, "remaining_steps", 22_000)
    with pytest.raises(VisitorError, match=r"step failed.*The best policy so far is saved as tree-of"):
        workspace.tree("Pressure-v0", leaves=4)
    act = load_exported_policy(workspace, workspace.agents()[0].id)
    assert act([101_315])[3] < 1000.2 < act([101_335])[3]


class NoiseBandit(gym.Env):
    """One step, whose N(0, 1) reward depends on the seed and the action. Every policy's true return is 0."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.state, {}

    def step(self, action):
        reward = np.random.default_rng(np.float32([self.state[0], action[0]]).view(np.uint32)).normal()
        return self.state, reward, True, False, {}


@pytest.fixture
def noise_bandit(monkeypatch):
    monkeypatch.setitem(gym.registry, "Noise-v0", gym.envs.registration.EnvSpec("Noise-v0", NoiseBandit))
    return "Noise-v0"


def test_best_return_has_no_selection_bias(noise_bandit):
    task = training.build_task(training.TreeOptions(env=noise_bandit), trust=False)
    evaluator = TreeEvaluator(task.create_collector(0), task.flatten_features, False, 10**6, 10**6, None)
    trees = (Tree.from_value(np.array([action])) for action in np.linspace(-1, 1, 200))
    run = training.run_training_loop(task, map(evaluator.evaluate, trees), lambda curve: True)
    # The maximum of 200 means of 4 episodes is about 1.4. A mean of 50 has a standard error of 0.14.
    assert max(point.mean_return for point in run.curve) > 1
    assert max(abs(point.best_return) for point in run.curve) < 0.45


@pytest.mark.parametrize("method", ["dtpo", "rpo"])
def test_best_return_is_that_of_saved_policy_on_held_out_seeds(workspace, noise_bandit, monkeypatch, method):
    # A reward that is continuous in the action, since a batch changes the last bits of a network's output.
    monkeypatch.setattr(
        NoiseBandit, "step", lambda env, action: (env.state, float(env.state[0] + action[0]), True, False, {})
    )
    monkeypatch.setattr(training, "UNBATCHED_HELD_OUT_EPISODES", training.RECORD_OPTIONS.episodes)
    result = workspace.tree(noise_bandit, method=method, steps=20_000)
    assert result.best_return == pytest.approx(workspace.agents()[0].mean_return, abs=1e-5)
    assert result.return_text.endswith("on 10 held-out episodes")


def test_exported_tree_accepts_discrete_state_index(workspace):
    result = workspace.tree("FrozenLake-v1", steps=20_000)
    episode = workspace.episode(workspace.agents()[0].episodes[0].id)
    assert [
        *map(load_exported_policy(workspace, result.agent), episode.observations[:-1].tolist())
    ] == episode.actions.tolist()
