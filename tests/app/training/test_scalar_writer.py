import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter, Logger

from rlvisitor import VisitorCallback
from rlvisitor.app.training import scalar_writer
from rlvisitor.cache.repositories.run_scalars import RunScalarRepository


class StepHook(BaseCallback):
    def __init__(self, step, function):
        super().__init__()
        self.step, self.function = step, function

    def _on_step(self):
        if self.num_timesteps == self.step:
            self.function()
        return True


class MemoryWriter(KVWriter):
    def __init__(self):
        self.points = {}

    def write(self, key_values, key_excluded, step=0):
        for name, value in key_values.items():
            self.points.setdefault(name, []).append((step, float(value)))


@pytest.fixture
def model():
    return PPO("MlpPolicy", "CartPole-v1", n_steps=8, batch_size=8, n_epochs=1, seed=0)


@pytest.fixture
def callback(workspace):
    return VisitorCallback(workspace, "CartPole-v1", every=1000, episodes=1, max_steps=2, frames=False)


def get_points(workspace, run="PPO 1"):
    return {
        series.name: [*zip(series.steps.tolist(), series.values.tolist(), strict=True)]
        for series in workspace.metric_series(run=run)
        if series.agents is None
    }


def test_scalars_equal_the_loggers_across_set_logger_and_learn(workspace, model, callback, monkeypatch):
    monkeypatch.setattr(scalar_writer, "FLUSH_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(scalar_writer, "MAX_POINTS_PER_SOURCE", 10)
    writer = MemoryWriter()
    loggers = [Logger(None, [writer]) for _ in range(2)]
    model.set_logger(loggers[0])
    model.learn(24, [callback, StepHook(16, lambda: model.set_logger(loggers[1]))])
    model.learn(16, callback, reset_num_timesteps=False)
    points = get_points(workspace)
    assert [step for step, _ in points["time/fps"]] == [8, 16, 24, 32, 40]
    np.testing.assert_equal(points, writer.points)
    assert [logger.output_formats for logger in loggers] == [[writer], [writer]]


def test_scalars_are_stored_during_training_without_a_log_file(workspace, model, callback):
    def log_values():
        values = {
            "tensor": torch.ones(1, requires_grad=True),
            "flag": np.True_,
            "text": "1",
            "row": np.ones(2),
        }
        for name, value in values.items():
            model.logger.record(name, value)
        model.logger.dump()

    points = {}
    model.learn(
        8, [callback, StepHook(2, log_values), StepHook(3, lambda: points.update(get_points(workspace)))]
    )
    assert points == {"tensor": [(2, 1)], "flag": [(2, 1)]}


def test_interrupted_training_keeps_its_scalars_and_gains_no_later_ones(workspace, model, callback):
    model.set_logger(Logger(None, []))
    with pytest.raises(ZeroDivisionError):
        model.learn(80, [callback, StepHook(20, lambda: 1 / 0)])
    model.learn(8)
    assert get_points(workspace)["time/iterations"] == [(8, 1), (16, 2)]
    assert model.logger.output_formats == []


def test_failed_flush_warns_once_and_training_continues(model, callback, monkeypatch):
    monkeypatch.setattr(scalar_writer, "FLUSH_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(RunScalarRepository, "add_series", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="scalars were not stored") as warning_records:
        model.learn(24, callback)
    assert (len(warning_records), model.num_timesteps) == (1, 24)
