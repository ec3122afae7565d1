"""Recording of state dicts from a path, and the answers that other people's files must give."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.core.progress import ignore_progress
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions, collect_checkpoints
from rlvisitor.app.workflows.recording.network_choices import attach_choices
from rlvisitor.app.workflows.recording.stored_episodes import RecordingNotice
from tests.support.policy_files import REAL_POLICIES, build_cartpole_controller, build_mlp

needs_real_files = pytest.mark.skipif(not REAL_POLICIES.is_dir(), reason="the public policy files are absent")


def test_one_trial_decides_for_a_run_and_is_kept_when_the_run_grows(tmp_path, workspace):
    (directory := tmp_path / "CartPole-v1" / "dqn").mkdir(parents=True)
    untrained = {key: tensor * 0 for key, tensor in build_mlp(4, 2, 2).state_dict().items()}
    torch.save(untrained, directory / "model_20.pt")
    torch.save(build_cartpole_controller().state_dict(), directory / "model_100.pt")
    with pytest.warns(RecordingNotice, match=r"trial of 100 steps .* chose relu.*relu 500 .*tanh 9"):
        early, late = workspace.record(directory, episodes=1, workers=1)
    assert (early.spec.training_step, late.spec.training_step, late.mean_return) == (20, 100, 500)
    assert late.spec.kind == "module"
    assert early.spec.pipeline[-1] == late.spec.pipeline[-1]
    # A trial of this checkpoint could not tell the candidates apart.
    torch.save(untrained, directory / "model_300.pt")
    checkpoints = collect_checkpoints([directory], LoadOptions())
    checkpoints = attach_choices(workspace.store, checkpoints, None, ignore_progress, trust=False)
    assert [checkpoint.choice.options.activation for checkpoint in checkpoints] == ["relu"] * 3
    # Retraining replaces the file of the trial.
    torch.save(untrained, directory / "model_100.pt")
    with ThreadPoolExecutor(1) as pool:
        [checkpoint, *_] = attach_choices(workspace.store, checkpoints, pool, ignore_progress, trust=False)
    assert (checkpoint.choice.file_name, len(checkpoint.choice.alternatives)) == ("model_300.pt", 2)


def test_options_of_policy_files_are_refused_elsewhere(workspace):
    with pytest.raises(VisitorError, match="`activation` applies to a policy file"):
        workspace.record(lambda observation: 0, "CartPole-v1", activation="relu")
    with pytest.raises(VisitorError, match=r"activation.*'relu'"):
        workspace.record("policy.pt", "CartPole-v1", activation="rectifier")


@needs_real_files
def test_real_files_give_their_known_returns(tmp_path):
    workspace = Workspace(tmp_path)
    for path, env_id, expected in (
        ("udacity/lunarlander_dqn.pth", "LunarLander-v3", 226),
        ("udacity/pendulum_ddpg_actor.pth", "Pendulum-v1", -137),
        ("tianshou", None, 294),
    ):
        with pytest.warns(RecordingNotice, match="chose relu"):
            [agent] = workspace.record(REAL_POLICIES / path, env_id, episodes=20, workers=1)
        assert np.mean(agent.returns) == pytest.approx(expected, abs=2)
    assert (agent.spec.logged.source, agent.spec.logged.low, len(agent.spec.curve.steps)) == (
        "test/reward",
        500,
        13,
    )
