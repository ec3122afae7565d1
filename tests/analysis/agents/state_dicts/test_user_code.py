"""No file runs code without trust, and the user's own modules load with it."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

from rlvisitor import VisitorError
from rlvisitor.analysis.agents.policy_files.discovery import find_checkpoints
from rlvisitor.analysis.agents.torch_files import read_torch_file
from rlvisitor.analysis.core.episode import Q_VALUES
from tests.support.files import FileCreatingPayload
from tests.support.policy_files import (
    CARTPOLE,
    FIXTURES,
    GatedNetwork,
    build_mlp,
    make_spaces,
    run_policy_file,
)

STATES = torch.linspace(-2, 2, 20).reshape(5, 4)
CLASS_PATH = "tests.support.policy_files:GatedNetwork"


@pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])
@pytest.mark.parametrize("trust", [False, True])
def test_code_beside_a_state_dict_is_not_run(tmp_path, is_zip, trust):
    marker, file = tmp_path / "executed", tmp_path / "dqn.pt"
    saved = {"model": build_mlp(4, 3, 2).state_dict(), "extra": FileCreatingPayload(marker)}
    torch.save(saved, file, _use_new_zipfile_serialization=is_zip)
    (tmp_path / "config.yaml").write_text(
        f"activation: relu\nx: !!python/object/apply:builtins.open [{marker}, w]"
    )
    find_checkpoints(tmp_path)
    assert run_policy_file(file, CARTPOLE, STATES, trust)[1].actions.shape == (5,)
    assert not marker.exists()


@pytest.mark.parametrize(
    "pattern",
    ["skrl/checkpoints/agent_800.pt", "rsl_rl/model_2.pt", "rl_games/nn/*", "tianshou_ppo/policy.pth"],
)
def test_code_in_a_framework_file_is_not_run(tmp_path, pattern):
    saved = read_torch_file(max(FIXTURES.glob(pattern))) | {
        "infos": FileCreatingPayload(tmp_path / "executed")
    }
    saved.pop("obs_rms", None)
    torch.save(saved, tmp_path / "model.pt")
    spaces = make_spaces(gym.spaces.Box(-9, 9, (3,)), gym.spaces.Box(-2, 2, (1,)))
    run_policy_file(tmp_path / "model.pt", spaces, STATES[:, :3], activation="elu", action_scaling="clip")
    assert not (tmp_path / "executed").exists()


def test_pickled_module_needs_trust(tmp_path):
    network, file = GatedNetwork(STATES[0]), tmp_path / "model.pt"
    network.extra = FileCreatingPayload(tmp_path / "executed")
    torch.save(network, file)
    with pytest.raises(VisitorError, match=r"pickled module runs code.*--trust.*state_dict\(\)"):
        run_policy_file(file, CARTPOLE, STATES)
    assert not (tmp_path / "executed").exists()
    del network.extra
    torch.save(network, file)
    _, output = run_policy_file(file, CARTPOLE, STATES, trust=True, outputs="q_values")
    np.testing.assert_allclose(output.signals[Q_VALUES], network(STATES).detach(), atol=1e-6)


def test_own_class_needs_trust_and_names_mismatches(tmp_path, monkeypatch):
    network, file = GatedNetwork(STATES[0], width=5), tmp_path / "model.pt"
    torch.save({"policy": network.state_dict(), "step": 3}, file)
    (tmp_path / "marking_module.py").write_text(f"open({str(tmp_path / 'executed')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(VisitorError, match="requires trust"):
        run_policy_file(file, CARTPOLE, STATES, module="marking_module:Network")
    assert not (tmp_path / "executed").exists()
    with pytest.raises(VisitorError, match=r"'gate.weight' has the shape \(5, 4\) in the file, and \(3, 4\)"):
        run_policy_file(file, CARTPOLE, STATES, trust=True, module=CLASS_PATH)
    _, output = run_policy_file(
        file, CARTPOLE, STATES, True, module=f"{CLASS_PATH}(width=5)", outputs="q_values"
    )
    np.testing.assert_allclose(output.signals[Q_VALUES], network(STATES).detach(), atol=1e-6)


class ConvolutionalNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 2, 4, 2), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Dropout())
        self.head = nn.Sequential(nn.LayerNorm(18), nn.Linear(18, 4), nn.ELU(), nn.Linear(4, 4))

    def forward(self, images):
        features = self.body(images / 255.0)
        return self.head(features.view(features.size(0), -1))[:, :2] * 2 - 1


@pytest.mark.parametrize("is_traced", [False, True], ids=["scripted", "traced"])
def test_torchscript_cnn(tmp_path, is_traced):
    network, images = ConvolutionalNetwork().eval(), torch.randint(256, (3, 3, 16, 16), dtype=torch.uint8)
    with warnings.catch_warnings(action="ignore"):
        script = (
            torch.jit._trace.trace(network, images.float())
            if is_traced
            else torch.jit._script.script(network)
        )
        script.save(tmp_path / "policy.pt")
    spaces = make_spaces(gym.spaces.Box(0, 255, (3, 16, 16), np.uint8), gym.spaces.Discrete(2))
    _, output = run_policy_file(tmp_path / "policy.pt", spaces, images, trust=True, outputs="q_values")
    np.testing.assert_allclose(output.signals[Q_VALUES], network(images).detach(), atol=1e-5)


def test_torchscript_is_not_loaded_without_trust(monkeypatch):
    monkeypatch.setattr(torch._C, "import_ir_module", lambda *_: pytest.fail("the file was loaded"))
    with pytest.raises(VisitorError, match="requires trust"):
        run_policy_file(FIXTURES / "rsl_rl/exported/policy.pt", CARTPOLE, STATES)
