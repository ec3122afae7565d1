import numpy as np
import pytest
import torch

from rlvisitor.analysis.agents.policy_files.conversion import choose_options, convert_policy_file
from rlvisitor.analysis.agents.policy_files.trial import FIRST_TRIAL_SEED, run_trial
from rlvisitor.analysis.envs.normaliser import Normaliser
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions, collect_checkpoints
from tests.support.event_files import make_scalar, write_events
from tests.support.policy_files import build_mlp


def make_player(mean, noise_seed):
    return lambda seed: (mean + np.random.default_rng([noise_seed, seed]).normal(), 10)


def test_trial_rejects_only_clearly_worse_candidates():
    result = run_trial([make_player(-50, 0), make_player(0, 1), make_player(0, 2), make_player(-2, 3)])
    assert result.remaining == [1, 2]
    assert [len(returns) for returns in result.returns[:3]] == [4, 32, 32]


def test_small_consistent_difference_rejects_nothing():
    assert run_trial([make_player(-103, 0), make_player(-100, 0), make_player(-110, 0)]).remaining == [0, 1]


def test_trial_plays_its_own_seeds_and_stops_at_its_step_budget():
    seeds = []
    run_trial([lambda seed: seeds.append(seed) or (0.0, 10_000)] * 2)
    assert seeds == [*range(FIRST_TRIAL_SEED, FIRST_TRIAL_SEED + 4)] * 2


def collect_checkpoint(directory, state_dict, **options):
    torch.save(state_dict, directory / "policy.pt")
    return collect_checkpoints([directory], LoadOptions(**options))[0]


@pytest.mark.parametrize(
    ("prefix", "expected"), [("", "relu|tanh|elu"), ("model_state_dict.actor.", "elu|relu|tanh")]
)
def test_undecided_activation_is_the_most_common_one(tmp_path, prefix, expected):
    state_dict = {prefix + key: tensor * 0 for key, tensor in build_mlp(4, 2, 2).state_dict().items()}
    options = {"env": "CartPole-v1", "env_args": {"max_episode_steps": 2}}
    choice = choose_options(collect_checkpoint(tmp_path, state_dict | {"iter": 0}, **options), trust=False)
    assert choice.options.activation == expected.partition("|")[0]
    assert "tanh 2 (32 episodes)" in choice.notes[0]
    assert choice.notes[1].endswith(f"pass --activation {expected}")


def test_undecided_action_scaling_is_stated(tmp_path):
    options = {"env": "Pendulum-v1", "env_args": {"max_episode_steps": 2}}
    choice = choose_options(
        collect_checkpoint(tmp_path, {"weight": torch.zeros(1, 3)}, **options), trust=False
    )
    assert choice.options.action_scaling == "tanh"
    assert choice.notes[1].endswith("pass --action-scaling tanh|clip|rescale")


def test_missing_normaliser_is_reported_until_an_option_settles_it(tmp_path):
    state_dict = torch.nn.ModuleDict({"actor_mean": build_mlp(3, 64, 64, 1)}).state_dict()
    np.savez(tmp_path / "moments.npz", mean=np.ones(3), var=np.full(3, 4.0))
    results = [
        convert_policy_file(
            collect_checkpoint(tmp_path, state_dict, env="Pendulum-v1", statistics=path), False
        )
        for path in (None, "none", tmp_path / "moments.npz")
    ]
    assert [len(notices) for _, notices in results] == [1, 0, 0]
    np.testing.assert_allclose(*Normaliser.from_files(results[2][0][1]).std.values(), 2)


@pytest.mark.parametrize(("env_id", "frame_skip"), [("PongNoFrameskip-v4", None), ("ALE/Pong-v5", 1)])
def test_atari_preprocessing_is_inferred(tmp_path, env_id, frame_skip):
    layers = [torch.nn.Conv2d(4, 1, 8), torch.nn.Conv2d(1, 1, 4), torch.nn.Linear(81, 6)]
    checkpoint = collect_checkpoint(
        tmp_path, torch.nn.Sequential(*layers).state_dict(), env=env_id, pixel_max=1
    )
    (spec, _), notices = convert_policy_file(checkpoint, trust=False)
    assert "ReLU is assumed" in notices[-1]
    assert (spec.observation[0].shape, spec.env.frame_stack, spec.atari) == ((4, 84, 84), 4, True)
    assert "Strides (4, 2), as in DQN" in spec.pipeline
    assert spec.env.wrappers[0].arguments.get("frame_skip") == frame_skip


@pytest.mark.parametrize(
    ("name", "scalars", "expected"),
    [
        ("epoch_2.pt", {"train/epoch": [(100, 1), (200, 2), (250, 2), (300, 3)]}, 200),
        ("epoch_4.pt", {"epoch": [(100, 1), (300, 3)]}, 400),
        ("ep_20.pt", {"time/episodes": [(100, 10), (500, 30)]}, 300),
        ("checkpoint_2.pth", {"save/epoch": [(1, 1), (2, 2)], "save/env_step": [(70, 70), (140, 140)]}, 140),
        ("ep_2.pt", {"reward/episode": [(100, 3), (200, 1)]}, 2),
    ],
)
def test_epochs_and_episodes_are_converted_to_logged_steps(tmp_path, name, scalars, expected):
    torch.save({"model.model.model.0.weight": torch.zeros(2, 4)}, tmp_path / name)
    write_events(
        tmp_path, [(step, [make_scalar(tag, value)]) for tag in scalars for step, value in scalars[tag]]
    )
    [checkpoint] = collect_checkpoints([tmp_path], LoadOptions(env="CartPole-v1"))
    (spec, _), notices = convert_policy_file(checkpoint, trust=False)
    assert spec.training_step == expected
    assert any("which the logs do not count" in notice for notice in notices) == (expected == 2)
