"""Each built-in perturbation against a known answer."""

import gymnasium as gym
import numpy as np
import pytest

from rlvisitor import VisitorError
from rlvisitor.analysis.core.perturbation import Perturbation
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.envs.perturbations.registry import PERTURBATIONS, apply_perturbation
from rlvisitor.analysis.envs.replay_prefix import reseed_env_rngs
from rlvisitor.analysis.envs.simulator import Simulator


class Counter(gym.Env):
    """Observes its step count, a grey image and a discrete flag, and logs the actions that it executes."""

    observation_space = gym.spaces.Dict(
        count=gym.spaces.Box(0, np.inf, (50,), np.float32),
        image=gym.spaces.Box(0, 255, (40, 60, 3), np.uint8),
        flag=gym.spaces.Discrete(2),
    )

    def __init__(self, action_space=None):
        self.action_space = action_space or gym.spaces.Discrete(1000)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.actions = []
        return self.get_observation(), {}

    def step(self, action):
        self.actions.append(action)
        return self.get_observation(), 0.0, False, False, {}

    def get_observation(self):
        count = np.full(50, len(self.actions) + 1, np.float32)
        return {"count": count, "image": np.full((40, 60, 3), 100, np.uint8), "flag": 1}


def perturb_env(env, name, strength):
    return apply_perturbation(env, Perturbation(name=name, strength=strength), trust=False)


def play_counter(name, strength, actions=range(6), seed=0, action_space=None):
    """Return the observations by key, and the executed actions."""
    env = perturb_env(Counter(action_space), name, strength)
    observations = [env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)]
    parts = {key: np.array([observation[key] for observation in observations]) for key in observations[0]}
    return parts, np.array(env.unwrapped.actions)


def test_delays_and_repeat_shift_the_sequence():
    assert play_counter("action-delay", 2, range(1, 6))[1].tolist() == [1, 1, 1, 2, 3]
    assert play_counter("action-repeat", 2)[1].tolist() == [0, 0, 0, 3, 3, 3]
    assert play_counter("observation-delay", 2)[0]["count"][:, 0].tolist() == [1, 1, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("env_id", "action", "expected"),
    [
        ("MountainCar-v0", 2, [1, 1, 2]),
        ("Acrobot-v1", 0, [1, 1, 0]),
        ("Pendulum-v1", np.float32([2]), [0, 0, 2]),
    ],
)
def test_action_delay_starts_with_idle_action(env_id, action, expected):
    env = perturb_env(gym.make(env_id), "action-delay", 2)
    env.reset(seed=0)
    assert [env.step(action)[4]["executed_action"] for _ in range(3)] == expected


@pytest.mark.parametrize(
    "name", [name for name, kind in PERTURBATIONS.items() if not kind.inspects_simulator]
)
def test_neutral_strength_changes_nothing_and_seed_determines_the_rest(name):
    observations, actions = play_counter(name, PERTURBATIONS[name].neutral_strength)
    assert actions.tolist() == [*range(6)]
    assert observations["count"].mean(axis=1).tolist() == [*range(1, 8)]
    assert (observations["image"] == 100).all()
    strength = PERTURBATIONS[name].default_strengths[-1]
    np.testing.assert_equal(play_counter(name, strength, seed=4), play_counter(name, strength, seed=4))


def test_observation_noise_and_dropout_have_their_units():
    observations, _ = play_counter("observation-noise", 0.1, range(100))
    assert (observations["count"] - np.arange(1, 102)[:, None]).std() == pytest.approx(0.1, rel=0.05)
    assert observations["image"].std() == pytest.approx(25.5, rel=0.05)
    assert (observations["image"].dtype, observations["flag"].min()) == (np.uint8, 1)
    observations, _ = play_counter("observation-dropout", 0.2, range(300))
    assert (observations["count"] == 0).mean() == pytest.approx(0.2, abs=0.02)
    assert set(observations["image"].mean(axis=(1, 2, 3))) == {0, 100}


def test_image_perturbations_change_only_images():
    observations, _ = play_counter("image-occlusion", 0.25)
    is_covered = observations["image"] == 0
    assert is_covered.mean() == 0.25 and (is_covered == is_covered[0]).all()
    assert (play_counter("image-occlusion", 0.25, seed=1)[0]["image"] != observations["image"]).any()
    for strength, expected in ((0.2, 151), (-0.2, 49), (1, 255), (-1, 0)):
        observations, _ = play_counter("image-brightness", strength)
        assert (set(observations["image"].ravel()), observations["count"][0, 0]) == ({expected}, 1)


def test_action_noise_fits_each_action_space():
    assert (play_counter("action-noise", 0.3, [7] * 1000)[1] != 7).mean() == pytest.approx(0.3, abs=0.04)
    box, zeros = gym.spaces.Box(-2, 2, (1,)), [np.zeros(1, np.float32)] * 1000
    assert play_counter("action-noise", 0.1, zeros, action_space=box)[1].std() == pytest.approx(0.2, rel=0.1)
    for space in (box, gym.spaces.MultiDiscrete([3, 5], start=[1, 1]), gym.spaces.MultiBinary(3)):
        actions = play_counter("action-noise", 1, [space.sample()] * 50, action_space=space)[1]
        assert all(map(space.contains, actions)) and len(np.unique(actions)) > 1


def test_noise_has_its_own_rng_which_a_branch_reseeds():
    config, perturbation = EnvConfig(id="FrozenLake-v1"), Perturbation(name="action-noise", strength=1e-12)

    def play_states(simulator):
        with simulator:
            simulator.reset(3)
            return [simulator.step(np.array(3)).observation[""].item() for _ in range(30)]

    expected = play_states(Simulator.from_config(config, enable_rendering=False))
    assert play_states(Simulator.from_config(config, None, False, False, perturbation)) == expected
    env = perturb_env(Counter(), "action-noise", 1)
    for branch_seed in (1, 2):
        env.reset(seed=0)
        rng_was_used = reseed_env_rngs(env, branch_seed)
        expected.append(env.step(0)[4]["executed_action"])
        assert rng_was_used()
    assert expected[-1] != expected[-2]


@pytest.mark.parametrize(
    ("env_id", "action", "force_attribute"),
    [
        ("CartPole-v1", 1, "force_mag"),
        ("Acrobot-v1", 2, "AVAIL_TORQUE"),
        ("Pendulum-v1", 1.0, None),
        ("MountainCarContinuous-v0", 1.0, None),
        ("MountainCar-v0", 2, "force"),
    ],
)
def test_double_mass_equals_half_force(env_id, action, force_attribute):
    """Gravity accelerates every mass alike, so this holds only if all derived attributes are scaled."""
    heavy_env, weak_env = perturb_env(gym.make(env_id), "mass-scale", 2), gym.make(env_id)
    actions = action, action
    if force_attribute:
        setattr(
            weak_env.unwrapped, force_attribute, np.divide(getattr(weak_env.unwrapped, force_attribute), 2)
        )
    else:
        actions = np.float32([action]), np.float32([action / 2])
    states = []
    for env, env_action in zip((heavy_env, weak_env, gym.make(env_id)), (*actions, actions[0]), strict=True):
        env.reset(seed=0)
        states.append([env.step(env_action)[0] for _ in range(5)])
    np.testing.assert_allclose(states[0], states[1], atol=1e-6)
    assert not np.allclose(states[0], states[2], atol=1e-4)


def test_mujoco_mass_and_friction_are_scaled():
    model = gym.make("Hopper-v5").unwrapped.model
    scaled = perturb_env(perturb_env(gym.make("Hopper-v5"), "mass-scale", 2), "friction-scale", 0.5)
    for name, factor in (
        ("body_mass", 2),
        ("body_inertia", 2),
        ("body_subtreemass", 2),
        ("geom_friction", 0.5),
    ):
        np.testing.assert_allclose(getattr(scaled.unwrapped.model, name), factor * getattr(model, name))


@pytest.mark.parametrize(
    ("env_id", "name", "reason"),
    [
        ("CartPole-v1", "friction-scale", "model no friction"),
        ("InvertedPendulum-v5", "friction-scale", "no contacts with friction"),
        ("FrozenLake-v1", "mass-scale", "neither a MuJoCo model nor"),
    ],
)
def test_physics_that_would_change_nothing_is_rejected(env_id, name, reason):
    with pytest.raises(VisitorError, match=reason):
        perturb_env(gym.make(env_id), name, 2)
