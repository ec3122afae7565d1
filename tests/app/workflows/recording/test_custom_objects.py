"""Tests with a feature extractor that Python 3.11 pickled as bytecode, in a checkpoint and a stored agent."""

import json
import os
import subprocess

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import FlattenExtractor

from rlvisitor import VisitorError, Workspace
from tests.support.browser import COMMAND
from tests.support.extractors import ReluExtractor, TanhExtractor
from tests.support.files import rewrite_zip, snapshot_directory
from tests.support.installation import ROOT

REPLACEMENT = {"features_extractor_class": "tests.support.extractors:TanhExtractor"}
EXPECTED_HINT = "--trust --custom-object features_extractor_class=MODULE:NAME"


@pytest.fixture
def trusted_workspace(format_2):
    return Workspace(format_2.workspace.store.root, trust=True)


def test_bytecode_from_other_python_is_rejected_with_both_versions(format_2, tmp_path):
    workspace = Workspace(tmp_path / "new", trust=True)
    with pytest.raises(
        VisitorError, match=rf"bytecode of Python 3\.11, which Python 3\.\d+ cannot.*{EXPECTED_HINT}"
    ):
        workspace.record(format_2.inputs / "script", "CartPole-v1")
    assert not workspace.agents()


def test_bytecode_from_unknown_python_is_rejected_but_episodes_open(format_2, trusted_workspace):
    agent = format_2.get_agent("bytecode")
    with pytest.raises(VisitorError, match=f"bytecode of an unknown Python version.*{EXPECTED_HINT}"):
        trusted_workspace.record(agent, episodes=2)
    with pytest.raises(VisitorError, match=EXPECTED_HINT):
        trusted_workspace.explain(agent.episodes[0], 0)
    assert trusted_workspace.episode(agent.episodes[0]).frames[0].std() > 0


def test_replacement_restores_the_stored_agent_and_persists(format_2, trusted_workspace):
    agent = format_2.get_agent("bytecode")
    option = "=".join(*REPLACEMENT.items())
    command = ["record", agent.id, "--trust", "--custom-object", option, "--episodes", "2", "--json"]
    result = subprocess.run(
        [*COMMAND, *command, "--workspace", trusted_workspace.store.root],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([os.environ.get("PYTHONPATH", ""), str(ROOT)])},
        stdout=subprocess.PIPE,
        check=True,
    )
    assert [(row["id"], row["episodes"]) for row in json.loads(result.stdout)["agents"]] == [(agent.id, 2)]
    assert trusted_workspace.explain(agent.episodes[0], 0).parts[""].any()
    with pytest.raises(VisitorError, match="runs code"):
        format_2.workspace.explain(agent.episodes[0], 0)


def test_checkpoint_with_replacement_has_the_stored_id_and_values(format_2, tmp_path):
    workspace, stored_agent = Workspace(tmp_path / "new", trust=True), format_2.get_agent("bytecode")
    replacements = {"features_extractor_class": TanhExtractor}
    run_name = stored_agent.stored_spec.run
    [agent] = workspace.record(
        format_2.inputs / "script", "CartPole-v1", episodes=1, name=run_name, custom_objects=replacements
    )
    assert agent.id == stored_agent.id
    expected = format_2.workspace.episode(stored_agent.episodes[0]).scalars["value"]
    np.testing.assert_allclose(workspace.episode(agent.episodes[0]).scalars["value"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        ({"features_extractor_class": ReluExtractor}, "does not reproduce the recorded probabilities"),
        ({"features_extractor_class": "absent:Extractor"}, "absent:Extractor cannot be imported"),
        ({"features_extractor_class": "__main__:Extractor"}, "top level of an importable module"),
        ({"extractor": TanhExtractor}, "'extractor', which is neither"),
    ],
)
def test_invalid_replacement_is_rejected_and_not_stored(format_2, trusted_workspace, replacements, message):
    agent = format_2.get_agent("bytecode")
    snapshot = snapshot_directory(trusted_workspace.store.root / "agents")
    with pytest.raises(VisitorError, match=message):
        trusted_workspace.record(agent, episodes=2, custom_objects=replacements)
    assert snapshot_directory(trusted_workspace.store.root / "agents") == snapshot


def test_replacement_requires_trust(format_2):
    with pytest.raises(VisitorError, match="runs code"):
        format_2.workspace.record(format_2.get_agent("bytecode"), custom_objects=REPLACEMENT)


def test_python_version_is_checked_only_for_bytecode(tmp_path):
    class LocalExtractor(FlattenExtractor):
        def forward(self, observations):
            return 2 * observations

    workspace = Workspace(tmp_path / "workspace", trust=True)
    for name, extractor in (("by_reference", TanhExtractor), ("by_value", LocalExtractor)):
        model = PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"features_extractor_class": extractor})
        model.save(tmp_path / name)
        if name == "by_reference":
            rewrite_zip(tmp_path / f"{name}.zip", **{"system_info.txt": "- Python: 3.9.0"})
        [agent] = workspace.record(tmp_path / f"{name}.zip", "CartPole-v1", episodes=1, max_steps=3)
        episode = workspace.episode(agent.episodes[0])
        expected = model.policy.predict_values(torch.tensor(episode.observations[:-1])).detach().ravel()
        np.testing.assert_allclose(episode.scalars["value"], expected, atol=1e-5)
