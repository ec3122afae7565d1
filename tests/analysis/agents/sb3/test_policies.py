"""Tests that a rebuilt policy matches the Stable-Baselines3 original."""

import io
import pickle
from functools import partial, reduce

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize, VecTransposeImage

from rlvisitor import VisitorError
from rlvisitor.analysis.agents import action_selection
from rlvisitor.analysis.agents.sb3.agent import PolicySettings, Sb3Agent
from rlvisitor.analysis.agents.sb3.archive import CheckpointArchive
from rlvisitor.analysis.agents.sb3.policy_spec import read_policy_spec
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.app.workflows.common.policy_loading import load_cached_network
from tests.support.envs import Noise
from tests.support.files import rewrite_zip

VECTOR_SPACE = spaces.Box(-3, 3, (5,), np.float32)
IMAGE_SPACE = spaces.Box(0, 255, (40, 44, 3), np.uint8)
DICT_SPACE = spaces.Dict(image=IMAGE_SPACE, speed=VECTOR_SPACE, room=spaces.Discrete(4))
DISCRETE_ACTIONS = spaces.Discrete(4)
BOX_ACTIONS = spaces.Box(np.float32([-1, 0]), np.float32([1, 5]))
SMALL_BUFFER = {"buffer_size": 10}

CASES = [
    (PPO, VECTOR_SPACE, DISCRETE_ACTIONS, {}, {"probabilities", "entropy", "value"}),
    (
        PPO,
        IMAGE_SPACE,
        DISCRETE_ACTIONS,
        {"policy_kwargs": {"share_features_extractor": False}},
        {"probabilities", "entropy", "value"},
    ),
    (PPO, DICT_SPACE, spaces.MultiDiscrete([2, 3]), {}, {"probabilities", "entropy", "value"}),
    (
        PPO,
        VECTOR_SPACE,
        BOX_ACTIONS,
        {"use_sde": True, "policy_kwargs": {"squash_output": True}},
        {"action_mean", "action_std", "value"},
    ),
    (A2C, spaces.Discrete(9), spaces.MultiBinary(3), {}, {"probabilities", "entropy", "value"}),
    (
        TRPO,
        VECTOR_SPACE,
        BOX_ACTIONS,
        {"policy_kwargs": {"activation_fn": torch.nn.ELU}},
        {"action_mean", "action_std", "entropy", "value"},
    ),
    (RecurrentPPO, VECTOR_SPACE, DISCRETE_ACTIONS, {}, {"probabilities", "entropy", "value"}),
    (DQN, IMAGE_SPACE, DISCRETE_ACTIONS, SMALL_BUFFER, {"q_values", "value"}),
    (QRDQN, spaces.MultiDiscrete([3, 4]), DISCRETE_ACTIONS, SMALL_BUFFER, {"q_values", "value"}),
    (SAC, VECTOR_SPACE, BOX_ACTIONS, SMALL_BUFFER, {"action_mean", "action_std", "entropy", "value"}),
    (
        TQC,
        VECTOR_SPACE,
        BOX_ACTIONS,
        SMALL_BUFFER | {"use_sde": True},
        {"action_mean", "action_std", "entropy", "value"},
    ),
    (CrossQ, VECTOR_SPACE, BOX_ACTIONS, SMALL_BUFFER, {"action_mean", "action_std", "entropy", "value"}),
    (TD3, DICT_SPACE, BOX_ACTIONS, SMALL_BUFFER, {"value"}),
    (DDPG, VECTOR_SPACE, BOX_ACTIONS, SMALL_BUFFER, {"value"}),
    (ARS, VECTOR_SPACE, DISCRETE_ACTIONS, {"zero_policy": False}, set()),
    (ARS, VECTOR_SPACE, BOX_ACTIONS, {"zero_policy": False}, set()),
]


@pytest.mark.parametrize(
    ("algorithm", "observation_space", "action_space", "options", "signals"),
    CASES,
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_sb3_agent_matches_predict_and_records_only_available_signals(
    workspace, algorithm, observation_space, action_space, options, signals
):
    policy = (
        "MultiInputPolicy"
        if observation_space is DICT_SPACE
        else "CnnPolicy"
        if observation_space is IMAGE_SPACE
        else "MlpPolicy"
    )
    env = Noise(observation_space, action_space)
    model = algorithm(
        "MlpLstmPolicy" if algorithm is RecurrentPPO else policy, env, seed=0, device="cpu", **options
    )
    [agent] = workspace.record(model, env, episodes=2)
    assert agent.spec.algorithm.replace("-", "") == algorithm.__name__
    for info in agent.episodes:
        episode, hidden_state = workspace.episode(info.id), None
        assert (episode.arrays.keys() | episode.scalars.keys()) & {
            "probabilities",
            "q_values",
            "action_mean",
            "action_std",
            "entropy",
            "value",
        } == signals
        observation, _ = env.reset(seed=info.seed)
        for t, recorded_action in enumerate(episode.actions):
            expected, hidden_state = model.predict(observation, hidden_state, deterministic=True)
            np.testing.assert_allclose(recorded_action, expected, atol=1e-5)
            if algorithm in (PPO, A2C, TRPO):
                tensor, _ = model.policy.obs_to_tensor(observation)
                assert episode.scalars["value"][t] == pytest.approx(
                    model.policy.predict_values(tensor).item(), abs=1e-4
                )
                if "entropy" in signals:
                    entropy = model.policy.get_distribution(tensor).entropy().item()
                    assert episode.scalars["entropy"][t] == pytest.approx(entropy, abs=1e-4)
            observation, *_ = env.step(action_space.sample())
    stored_agent = load_cached_network(workspace.store, agent.id, False)
    assert bool(stored_agent.fast_path) == (
        observation_space is not DICT_SPACE and algorithm is not RecurrentPPO
    )
    if stored_agent.fast_path:
        stored_agent.epsilon = 0.5
        fast_rngs, reference_rngs = ([np.random.default_rng(0)] for _ in range(2))
        for t in range(len(episode)):
            observations = episode.read_observations(np.array([t]))
            fast_actions = stored_agent.fast_path.select_action(observations, fast_rngs, is_first=True)[0]
            np.testing.assert_array_equal(
                fast_actions, stored_agent.act(observations, None, reference_rngs).actions
            )


DEPTH_SPACE = spaces.Box(0, 1, (32, 34, 2), np.float32)
stack_frames = partial(VecFrameStack, n_stack=2)


class ActionLoggingEnv(Noise):
    """An environment that accepts any action, and logs those of the last episode."""

    def reset(self, **options):
        self.logged_actions = []
        return super().reset(**options)

    def step(self, action):
        self.logged_actions.append(action)
        return super().step(self.action_space.sample())


@pytest.mark.parametrize(
    ("observation_space", "action_space", "wrappers"),
    [
        (spaces.Dict(depth=DEPTH_SPACE, speed=VECTOR_SPACE), BOX_ACTIONS, [stack_frames]),
        (spaces.Box(0, 255, (2, 8, 9, 3), np.uint8), BOX_ACTIONS, []),
        (spaces.Box(0, 255, (6, 6, 3), np.uint8), BOX_ACTIONS, [stack_frames]),
        (IMAGE_SPACE, BOX_ACTIONS, [partial(VecTransposeImage, skip=True)]),
        (IMAGE_SPACE, BOX_ACTIONS, [VecNormalize, stack_frames]),
        (IMAGE_SPACE, BOX_ACTIONS, [stack_frames, VecNormalize]),
        (DICT_SPACE, BOX_ACTIONS, [partial(VecNormalize, norm_obs_keys=["speed"], clip_obs=1, epsilon=0.1)]),
        (VECTOR_SPACE, spaces.Box(-3, 3, ()), [stack_frames, VecNormalize]),
        (VECTOR_SPACE, spaces.Box(-3, 3, (2,), np.int32), []),
    ],
)
def test_recorded_actions_match_training_env_actions(workspace, observation_space, action_space, wrappers):
    recording_env, training_env = (
        ActionLoggingEnv(observation_space, action_space),
        ActionLoggingEnv(observation_space, action_space),
    )
    vec_env = reduce(lambda inner, wrap: wrap(inner), wrappers, DummyVecEnv([lambda: training_env]))
    policy = "MultiInputPolicy" if isinstance(observation_space, spaces.Dict) else "MlpPolicy"
    model = A2C(policy, vec_env, seed=0, device="cpu", policy_kwargs={"net_arch": [4]}).learn(5)
    if vec_normalize := model.get_vec_normalize_env():
        vec_normalize.training = False
    workspace.record(model, recording_env, episodes=1)
    vec_env = model.get_env()
    vec_env.seed(0)
    observations = vec_env.reset()
    for _ in range(11):
        observations = vec_env.step(model.predict(observations, deterministic=True)[0])[0]
    np.testing.assert_allclose(recording_env.logged_actions[:11], training_env.logged_actions, atol=1e-5)


def test_custom_policy_keeps_gsde_and_overridden_distribution_is_rejected(workspace):
    class DoublingExtractor(FlattenExtractor):
        def forward(self, observations):
            return 2 * observations

    class NegatedLatentPolicy(ActorCriticPolicy):
        def _get_action_dist_from_latent(self, latent):
            return super()._get_action_dist_from_latent(-latent)

    env = Noise(VECTOR_SPACE, BOX_ACTIONS)
    model = PPO("MlpPolicy", env, use_sde=True, policy_kwargs={"features_extractor_class": DoublingExtractor})
    assert workspace.record(model, env, episodes=1)[0].steps == 12
    with pytest.raises(VisitorError, match=r"NegatedLatentPolicy does not select.*model\.predict"):
        workspace.record(PPO(NegatedLatentPolicy, env), env)


def test_build_policy_upgrades_legacy_shared_layers(tmp_path):
    PPO("MlpPolicy", Noise(VECTOR_SPACE, DISCRETE_ACTIONS)).save(tmp_path / "old.zip")
    torch.manual_seed(0)
    layers = {
        "mlp_extractor.shared_net.0": torch.nn.Linear(5, 7),
        "mlp_extractor.policy_net.0": torch.nn.Linear(7, 6),
        "action_net": torch.nn.Linear(6, 4),
        "value_net": torch.nn.Linear(7, 1),
    }
    weights = io.BytesIO()
    torch.save(
        {
            f"{name}.{kind}": value
            for name, layer in layers.items()
            for kind, value in layer.state_dict().items()
        },
        weights,
    )
    settings = pickle.dumps({"net_arch": [7, {"pi": [6]}], "device": torch.device("cpu")})
    rewrite_zip(tmp_path / "old.zip", {"policy_kwargs": settings}, **{"policy.pth": weights.getvalue()})
    archive = CheckpointArchive(tmp_path / "old.zip")
    spec = ActionSpec(kind="discrete", names=tuple("abcd"))
    agent = Sb3Agent(
        PolicySettings(policy_spec=read_policy_spec(archive)), archive.read_weights(), spec, trust=False
    )
    observations = torch.rand(3, 5)
    shared_net, policy_net, action_net, value = layers.values()
    signals = agent.act({"": observations.numpy()}).signals
    with torch.no_grad():
        hidden = shared_net(observations).tanh()
        np.testing.assert_allclose(
            signals["probabilities"], action_net(policy_net(hidden).tanh()).softmax(1), atol=1e-6
        )
        np.testing.assert_allclose(signals["value"], value(hidden)[:, 0], atol=1e-6)


def test_discrete_sampling_matches_probabilities_and_epsilon():
    spec, rngs = ActionSpec(kind="discrete", names=tuple("abc")), np.random.default_rng(0).spawn(4000)
    scores = np.log(np.tile([0.7, 0.2, 0.1], (4000, 1)))
    sampled_actions, _ = action_selection.select_from_logits(scores, spec, rngs)
    epsilon_greedy_actions, _ = action_selection.select_from_q_values(scores, spec, 0.3, rngs)
    np.testing.assert_allclose(np.bincount(sampled_actions) / 4000, [0.7, 0.2, 0.1], atol=0.025)
    np.testing.assert_allclose(np.bincount(epsilon_greedy_actions) / 4000, [0.8, 0.1, 0.1], atol=0.025)


def test_gaussian_sampling_matches_mean_and_std_within_bounds():
    spec = ActionSpec(kind="continuous", names=("a", "b"), low=(-10, -1), high=(10, 1))
    mean, std = np.tile([2.0, 1.0], (4000, 1)), np.full((4000, 2), 0.5)
    actions, _ = action_selection.select_from_gaussian(
        mean, std, spec, False, np.random.default_rng(0).spawn(4000)
    )
    np.testing.assert_allclose([actions[:, 0].mean(), actions[:, 0].std()], [2, 0.5], atol=0.03)
    assert np.mean(actions[:, 1] == 1) == pytest.approx(0.5, abs=0.03)
