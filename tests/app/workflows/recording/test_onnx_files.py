"""Recording of ONNX files, and their comparison with the checkpoints that they were exported from."""

import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from rlvisitor.app.workflows.recording.stored_episodes import RecordingNotice
from tests.support.onnx_models import Sb3Export, export_module
from tests.support.policy_files import REAL_POLICIES

pytestmark = pytest.mark.usefixtures("in_process_pool")
OPTIONS = {"episodes": 1, "max_steps": 30, "frames": False}


def export_model(model, directory):
    directory.mkdir(exist_ok=True)
    model.save(directory / "model.zip")
    return export_module(
        Sb3Export(model.policy), directory / "model.onnx", (1, *model.observation_space.shape)
    )


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_diff_says_whether_an_export_agrees(tmp_path, workspace, env_id):
    env = VecNormalize(make_vec_env(env_id))
    env.obs_rms.mean[:], env.obs_rms.var[:] = 0.5, 0.01
    file = export_model(PPO("MlpPolicy", env, seed=0, device="cpu"), tmp_path / "run")
    env.save(statistics := tmp_path / "run" / "vecnormalize.pkl")
    other_file = export_model(PPO("MlpPolicy", env_id, seed=1, device="cpu"), tmp_path / "other")
    [checkpoint] = workspace.record(file.with_suffix(".zip"), env_id, statistics=statistics, **OPTIONS)

    def compare_export(export_file, notice, **options):
        with pytest.warns(RecordingNotice) as notices:
            [export] = workspace.record(export_file, env_id, **OPTIONS, **options)
        assert notice in " ".join(str(item.message) for item in notices)
        result = workspace.diff(checkpoint.id, export.id)
        [verdict] = result.exports
        assert (verdict.export, verdict.checkpoint, verdict.sentence) == (
            export.id,
            checkpoint.id,
            result.sentence,
        )
        return export, verdict

    export, verdict = compare_export(file, "assumed from shape", statistics=statistics)
    assert (verdict.agree, verdict.cause, export.returns) == (True, None, checkpoint.returns)
    assert " agrees with " in verdict.sentence
    assert any("reference evaluator" in line for line in export.spec.pipeline)
    _, verdict = compare_export(file, "The run has vecnormalize.pkl")
    assert (verdict.agree, verdict.cause) == (False, "lost-normaliser")
    _, verdict = compare_export(other_file, "assumed from shape")
    assert (verdict.agree, verdict.cause) == (False, "other-weights")


@pytest.mark.skipif(not REAL_POLICIES.is_dir(), reason="the public policy files are absent")
def test_rl_games_export_gives_its_known_return(workspace):
    [agent] = workspace.record(REAL_POLICIES / "rl_games" / "cartpole.onnx", "CartPole-v1", episodes=20)
    assert np.mean(agent.returns) == 500
