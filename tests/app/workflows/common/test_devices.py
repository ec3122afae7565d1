"""Device placement, with torch's "meta" device, which has shapes but no data, in place of a GPU."""

import pytest
import torch
from stable_baselines3 import PPO
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rlvisitor.analysis.agents.devices import run_on_best_device
from rlvisitor.analysis.core.progress import ignore_progress
from rlvisitor.analysis.explanations.generator import CounterfactualGenerator, GeneratorConfig
from rlvisitor.analysis.explanations.generator_training import TrainingConfig, TrainingData, fit_generator
from rlvisitor.app.workflows.common.policy_loading import load_cached_network
from rlvisitor.app.workflows.explanations.image_counterfactuals import build_policy_function
from tests.support.envs import Dot

META = torch.device("meta")


class SingleDeviceMode(TorchDispatchMode):
    """A dispatch mode that rejects mixed devices, as CUDA does and some meta operations do not."""

    def __init__(self):
        super().__init__()
        self.operations = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        leaves = tree_leaves((args, kwargs))
        devices = {leaf.device for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.ndim}
        assert len(devices) < 2, operation
        self.operations |= {(operation.name(), device) for device in devices}
        return operation(*args, **kwargs or {})


def test_fit_generator_runs_generator_and_policy_copy_on_device(workspace, monkeypatch):
    # Meta has no fused Adam.
    adam = torch.optim.Adam
    monkeypatch.setattr(torch.optim, "Adam", lambda *args, fused, **kwargs: adam(*args, **kwargs))
    policy = PPO(
        "CnnPolicy", Dot(), n_steps=64, policy_kwargs={"features_extractor_kwargs": {"features_dim": 4}}
    )
    [agent] = workspace.record(policy, Dot(), episodes=1, max_steps=2)
    model = CounterfactualGenerator(
        GeneratorConfig(
            image_shape=(3, 37, 41),
            feature_dim=4,
            action_count=2,
            state_count=9,
            component_count=5,
            hidden_dim=4,
        )
    )
    images = torch.zeros(9, 3, 37, 41, dtype=torch.uint8)
    examples = TrainingData(
        images, *(torch.ones(9, width) for width in (5, 4, 2, len(model.position_embedding)))
    )
    with SingleDeviceMode() as mode:
        fit_generator(
            model,
            examples,
            build_policy_function(workspace.store, agent.id, False),
            1.0,
            TrainingConfig(steps=3),
            ignore_progress,
            META,
        )
    assert ("aten::convolution_backward", META) in mode.operations
    assert {weights.grad.device for weights in model.parameters()} == {META}
    assert next(load_cached_network(workspace.store, agent.id, False).policy.parameters()).is_cpu


def test_run_on_best_device_prefers_gpu_with_free_memory(monkeypatch):
    def exceed_gpu_memory(device):
        if device.type == "cuda":
            raise torch.OutOfMemoryError
        return device.type

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert run_on_best_device(str) == "cpu"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert run_on_best_device(str) == "cuda"
    with pytest.warns(match="too little free memory"):
        assert run_on_best_device(exceed_gpu_memory) == "cpu"
