"""Tests of detecting checkpoints by content, and of grouping numbered checkpoints into runs."""

import numpy as np
import pytest
from stable_baselines3 import A2C

from rlvisitor.analysis.agents.policy_files.discovery import find_checkpoints


def create_model(**kwargs):
    return A2C("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [4]}, **kwargs)


def get_runs(path):
    return [(checkpoint.run.name, checkpoint.training_step) for checkpoint in find_checkpoints(path)]


@pytest.mark.parametrize(
    ("template", "run"),
    [("{step}", "models"), ("a2c_seed1_{step}", "a2c_seed1"), ("epoch-{index}-a2c", "epoch_a2c")],
)
def test_numbered_checkpoints_form_one_run_in_step_order(tmp_path, template, run):
    model, directory = create_model(), tmp_path / "models"
    directory.mkdir()
    for index, step in enumerate((5, 20, 100), start=8):
        model.learn(step - model.num_timesteps, reset_num_timesteps=False)
        model.save(file := directory / f"{template.format(step=step, index=index)}.zip")
    assert get_runs(directory) == [(run, 5), (run, 20), (run, 100)]
    assert get_runs(file) == [(run, 100)]
    assert {checkpoint.log_directory for checkpoint in find_checkpoints(directory)} == {directory}


def test_steps_come_from_file_names_when_learn_resets_num_timesteps(tmp_path):
    model = create_model()
    for step in (5, 10, 15):
        model.learn(5).save(tmp_path / str(step))
    assert get_runs(tmp_path) == [(tmp_path.name, step) for step in (5, 10, 15)]


@pytest.mark.parametrize(
    ("template", "steps", "seeds"),
    [
        ("a2c_{}", (20, 20, 20), (None,) * 3),
        ("a2c_{}", (20, 40), (None,) * 2),
        ("a2c_{}", (20, 30, 40), (1, 2, 3)),
        ("seed_{}", (20, 30, 40), (None,) * 3),
    ],
)
def test_numbered_runs_stay_separate(tmp_path, template, steps, seeds):
    for index, (step, seed) in enumerate(zip(steps, seeds, strict=True), start=1):
        create_model(seed=seed).learn(step).save(tmp_path / template.format(index))
    assert get_runs(tmp_path) == [(template.format(index), step) for index, step in enumerate(steps, start=1)]


def test_zip_without_suffix_is_found_by_content(tmp_path):
    for name in ("base", "lr0.001", "lr0.01"):
        create_model().save(tmp_path / name)
    np.savez(tmp_path / "arrays.npz", data=[1])
    (tmp_path / "notes.txt").write_text("PK")
    assert get_runs(tmp_path) == [("base", 0), ("lr0.001", 0), ("lr0.01", 0)]
