"""Tests that VecNormalize statistics are selected on evidence, regardless of their file name."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import A2C, DQN, SAC
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from rlvisitor import VisitorError
from rlvisitor.analysis.agents.sb3.conversion import convert_checkpoint
from rlvisitor.analysis.envs.normaliser import NORMALISER_FILE
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions, collect_checkpoints

ENV_IDS = {SAC: "Pendulum-v1", DQN: "CartPole-v1", A2C: "Pendulum-v1"}


def train_model(
    algorithm, steps, normalize=True, seed=None, env_seed=0, callback=None, **vec_normalize_kwargs
):
    env = make_vec_env(ENV_IDS[algorithm], seed=env_seed)
    env = VecNormalize(env, **vec_normalize_kwargs) if normalize else env
    kwargs = {} if algorithm is A2C else {"buffer_size": 10, "learning_starts": 10_000}
    model = algorithm("MlpPolicy", env, seed=seed, policy_kwargs={"net_arch": [4]}, **kwargs)
    model.set_random_seed(env_seed)
    return model.learn(steps, callback), env


def get_statistics_names(path):
    checkpoints = collect_checkpoints([path], LoadOptions())
    assert [checkpoint.statistics_error for checkpoint in checkpoints] == [None] * len(checkpoints)
    return {
        checkpoint.file.stem: checkpoint.statistics and checkpoint.statistics.name
        for checkpoint in checkpoints
    }


def convert_run(path, env_id="Pendulum-v1", **options):
    [checkpoint] = collect_checkpoints([path], LoadOptions(env=env_id, **options))
    return convert_checkpoint(checkpoint, trust=False)


class SaveAtSteps(BaseCallback):
    """A callback that saves the model (.zip) or the statistics under each name in `names[step]`."""

    def __init__(self, directory, names):
        super().__init__()
        self.directory, self.names = directory, names

    def _on_step(self):
        for name in self.names.get(self.num_timesteps, ()):
            (self.model if name.endswith(".zip") else self.training_env).save(self.directory / name)
        return True


@pytest.mark.parametrize("algorithm", [SAC, DQN, A2C])
def test_statistics_are_matched_regardless_of_file_name(tmp_path, algorithm):
    for env_seed, name, file_name in ((0, "a", "vec_normalize_b.pkl"), (1, "b", "stats")):
        model, env = train_model(algorithm, 40, env_seed=env_seed)
        model.save(tmp_path / name)
        env.save(tmp_path / file_name)
    train_model(algorithm, 40, normalize=False)[0].save(tmp_path / "plain")
    assert get_statistics_names(tmp_path) == {"a": "vec_normalize_b.pkl", "b": "stats", "plain": None}


@pytest.mark.parametrize(
    ("algorithm", "steps"),
    [(SAC, 400), (SAC, 150), (DQN, 400)],
    ids=["saved-at-a-reset", "other-step-count", "dqn"],
)
def test_unnormalised_off_policy_checkpoint_ignores_other_runs_statistics(tmp_path, algorithm, steps):
    train_model(algorithm, 400)[1].save(tmp_path / "vecnormalize.pkl")
    train_model(algorithm, steps, normalize=False)[0].save(tmp_path / "agent")
    spec, files = convert_run(tmp_path, ENV_IDS[algorithm])
    assert NORMALISER_FILE not in files
    assert "Not used, as statistics of another run: vecnormalize.pkl" in spec.pipeline


def test_off_policy_checkpoint_outside_its_bounds_needs_statistics(tmp_path):
    model, _ = train_model(DQN, 20)
    # A pole angle of 0.05, which is 0.8 standard deviations, where the bound is 0.42.
    model._last_original_obs[0], model._last_obs[0] = [0, 0, 0.05, 0], [0, 0, 0.8, 0]
    model.save(tmp_path / "agent")
    with pytest.raises(VisitorError, match="trained under VecNormalize"):
        convert_run(tmp_path, "CartPole-v1")


def test_inconclusive_evidence_requires_statistics_option(tmp_path):
    train_model(SAC, 400)[1].save(tmp_path / "stats.pkl")
    train_model(SAC, 0)[0].save(tmp_path / "agent")
    SAC.load(tmp_path / "agent", make_vec_env("Pendulum-v1")).save(tmp_path / "agent")
    with pytest.raises(VisitorError, match=r"agent\.zip: it is unknown.*stats\.pkl.*--statistics none"):
        convert_run(tmp_path)
    assert NORMALISER_FILE not in convert_run(tmp_path, statistics="none")[1]
    assert NORMALISER_FILE in convert_run(tmp_path, statistics=tmp_path / "stats.pkl")[1]


@pytest.mark.parametrize(("steps", "keeps_owner"), [(40, False), (20, True)])
def test_statistics_overwritten_by_another_run_are_rejected(tmp_path, steps, keeps_owner):
    train_model(A2C, steps)[0].save(tmp_path / "first")
    model, env = train_model(A2C, 40, env_seed=1)
    env.save(tmp_path / "vecnormalize.pkl")
    if keeps_owner:
        model.save(tmp_path / "second")
    with pytest.raises(VisitorError, match=r"trained under VecNormalize.*vecnormalize\.pkl.*--statistics"):
        convert_run(tmp_path / "first.zip")


@pytest.mark.parametrize("algorithm", [SAC, A2C])
def test_callback_checkpoints_and_best_model_keep_their_statistics(tmp_path, algorithm):
    callbacks = [
        CheckpointCallback(20, tmp_path, save_vecnormalize=True),
        SaveAtSteps(tmp_path, {34: ["best_model.zip"]}),
    ]
    train_model(algorithm, 60, callback=callbacks)
    assert get_statistics_names(tmp_path) == {
        **{f"rl_model_{step}_steps": f"rl_model_vecnormalize_{step}_steps.pkl" for step in (20, 40, 60)},
        "best_model": "rl_model_vecnormalize_40_steps.pkl",
    }


@pytest.mark.parametrize("algorithm", [SAC, DQN, A2C])
def test_custom_callback_names_are_matched_by_content(tmp_path, algorithm):
    names = {12: ["early.zip", "z.pkl"], 20: ["best_model.zip"], 47: ["late.zip", "y.pkl"]}
    model, env = train_model(algorithm, 60, callback=SaveAtSteps(tmp_path, names))
    model.save(tmp_path / "final")
    env.save(tmp_path / "vec_normalize.pkl")
    statistics_names = get_statistics_names(tmp_path)
    assert statistics_names.pop("best_model") in ("z.pkl", "vec_normalize.pkl")
    assert statistics_names == {"early": "z.pkl", "late": "y.pkl", "final": "vec_normalize.pkl"}


def test_best_model_uses_single_candidate_and_rejects_two(tmp_path):
    _, env = train_model(A2C, 60, callback=SaveAtSteps(tmp_path, {20: ["best_model.zip"]}))
    env.save(tmp_path / "stats_seed0.pkl")
    assert get_statistics_names(tmp_path) == {"best_model": "stats_seed0.pkl"}
    train_model(A2C, 60, env_seed=1)[1].save(tmp_path / "stats_seed1.pkl")
    with pytest.raises(VisitorError, match=r"one of stats_seed0\.pkl, stats_seed1\.pkl"):
        convert_run(tmp_path)


def test_statistics_under_a_frame_stack_are_verified(tmp_path):
    for seed in (0, 1):
        env = VecNormalize(make_vec_env("Pendulum-v1"))
        A2C("MlpPolicy", VecFrameStack(env, 3), seed=seed).learn(10).save(tmp_path / f"seed{seed}")
        env.save(tmp_path / f"{seed}.pkl")
    assert get_statistics_names(tmp_path) == {"seed0": "0.pkl", "seed1": "1.pkl"}


def test_other_pickles_are_ignored_and_corrupt_statistics_are_reported(tmp_path):
    model, env = train_model(SAC, 20)
    model.save(tmp_path / "agent")
    model.save_replay_buffer(tmp_path / "buffer.pkl")
    assert get_statistics_names(tmp_path) == {"agent": None}
    env.save(tmp_path / "stats.pkl")
    (tmp_path / "stats.pkl").write_bytes((tmp_path / "stats.pkl").read_bytes()[:300])
    with pytest.raises(VisitorError, match=r"stats\.pkl: .*cannot be read"):
        convert_run(tmp_path)


@pytest.mark.parametrize("is_training", [True, False])
def test_norm_reward_disabled_for_evaluation_disables_critic_comparison(tmp_path, is_training):
    model, env = train_model(A2C, 40)
    model.save(tmp_path / "agent")
    env.save(tmp_path / "stats.pkl")
    assert convert_run(tmp_path)[0].has_comparable_critic
    assert not convert_run(tmp_path, statistics="none")[0].has_comparable_critic
    env.training, env.norm_reward = is_training, False
    env.save(tmp_path / "stats.pkl")
    assert not convert_run(tmp_path)[0].has_comparable_critic


def test_unscaled_rewards_are_compared_on_evidence(tmp_path):
    callback = SaveAtSteps(tmp_path, {20: ["early.zip", "early.pkl"]})
    model, env = train_model(A2C, 40, callback=callback, norm_reward=False)
    assert convert_run(tmp_path)[0].has_comparable_critic
    # No critic of scaled rewards has a value this large.
    model.policy.value_net.bias.data.fill_(-150)
    model.save(tmp_path / "final")
    env.save(tmp_path / "final.pkl")
    spec, _ = convert_run(tmp_path / "final.zip")
    assert spec.has_comparable_critic
    assert not any("multiplied" in line for line in spec.pipeline)


def test_evaluations_are_compared_only_with_matching_env_arguments(tmp_path):
    model, _ = train_model(A2C, 5, normalize=False)
    model.ep_info_buffer.extend([{"r": -900.0}] * 5)
    model.save(tmp_path / "agent")
    (tmp_path / "args.yml").write_text("env: Pendulum-v1\neval_env_kwargs: {g: 2.0}")
    np.savez(tmp_path / "evaluations.npz", timesteps=[5], results=[[-100, -100]])
    spec, _ = convert_run(tmp_path)
    assert (spec.logged.low, spec.curve) == (-900, None)
    evaluations = convert_run(tmp_path, env_args="g=2.0")[0].logged
    assert (evaluations.low, evaluations.env_args) == (-100, {"g": 2.0})
    assert convert_run(tmp_path, env_args="g=3.0")[0].logged.env_args == {}, "those of training"
    (tmp_path / "args.yml").unlink()
    assert convert_run(tmp_path, env_args="g=3.0")[0].logged.env_args is None


@pytest.mark.parametrize("algorithm", [SAC, A2C])
def test_checkpoints_before_resume_use_final_statistics(tmp_path, algorithm):
    callback = CheckpointCallback(20, tmp_path, "agent")
    model, env = train_model(algorithm, 25, callback=callback)
    model.learn(25, callback, reset_num_timesteps=False).save(tmp_path / "final")
    env.save(tmp_path / "vec_normalize.pkl")
    expected = dict.fromkeys(["agent_20_steps", "agent_40_steps", "final"], "vec_normalize.pkl")
    assert get_statistics_names(tmp_path) == expected


def test_checkpoint_with_only_scaled_rewards_ignores_observation_statistics(tmp_path):
    train_model(SAC, 60)[1].save(tmp_path / "vec_normalize.pkl")
    train_model(SAC, 40, norm_obs=False)[0].save(tmp_path / "agent")
    assert get_statistics_names(tmp_path) == {"agent": None}


@pytest.mark.parametrize("normalize", [True, False])
def test_normalisation_is_detected_from_several_off_policy_envs(tmp_path, normalize):
    def make_unbounded_env():
        space = gym.spaces.Box(-np.inf, np.inf, (3,))
        return gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda values: values, space)

    env = make_vec_env(make_unbounded_env, 4)
    env = VecNormalize(env) if normalize else env
    SAC("MlpPolicy", env, buffer_size=10, seed=0).learn(40).save(tmp_path / "agent")
    [checkpoint] = collect_checkpoints([tmp_path], LoadOptions())
    assert checkpoint.needs_statistics == normalize
