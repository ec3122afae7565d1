import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from scipy.spatial.distance import pdist
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.core.progress import ignore_progress
from rlvisitor.app.jobs.embedding_updates import EmbeddingUpdateScheduler
from rlvisitor.app.jobs.job_queue import JobQueue
from rlvisitor.app.workflows.embedding.fit import create_or_update_embedding
from rlvisitor.app.workflows.embedding.lookup import find_embedding
from rlvisitor.app.workflows.explore.workspace_cache import WorkspaceCache
from tests.support.envs import Corridor, Noise, move_right


def read_positions(workspace):
    return workspace.steps().set_index(["episode", "t"])[["x", "y"]]


def test_embedding_positions_stable_after_update_and_refit(workspace):
    workspace.record(lambda observation: int(observation[2] > 0), "CartPole-v1", episodes=4, frames=False)
    workspace.embed()
    initial = read_positions(workspace)
    workspace.record(move_right, "CartPole-v1", episodes=3, frames=False)
    extended_positions = read_positions(workspace)
    assert len(extended_positions) > len(initial)
    assert np.isfinite(extended_positions.to_numpy()).all()
    pd.testing.assert_frame_equal(extended_positions.loc[initial.index], initial, check_exact=True)
    shutil.rmtree(workspace.store.root / "derived")
    pd.testing.assert_frame_equal(read_positions(workspace), extended_positions, check_exact=True)
    assert len(workspace.maps()) == 1


def test_column_embedding_exports_raw_values_as_latest(workspace):
    workspace.record(move_right, Corridor(3), episodes=1)
    first = workspace.embed(method="columns", x="obs_0", y="info_fuel")
    workspace.embed(method="pca")
    assert workspace.embed(method="columns", x="obs_0", y="info_fuel", neighbours=50).id == first.id
    assert read_positions(workspace).to_numpy().tolist() == [[0, 99], [1, 98], [2, 97]]
    with pytest.raises(VisitorError, match=r"no numeric column 'speed'.*info_fuel"):
        workspace.embed(method="columns", x="speed", y="t")
    assert len(workspace.maps()) == 2


@pytest.fixture
def normalised_models(workspace):
    """Two recorded agents with different VecNormalize statistics, whose episodes share initial states."""
    models = []
    for seed in (0, 1):
        env = VecNormalize(make_vec_env("CartPole-v1"))
        env.obs_rms.mean += seed * 0.3
        models.append(PPO("MlpPolicy", env, seed=seed))
        workspace.record(models[-1], "CartPole-v1", episodes=3, name=f"agent {seed}", frames=False)
    return models


@pytest.mark.parametrize("source", ["observations", "activations"])
def test_embedding_position_independent_of_agent(workspace, normalised_models, source):
    workspace.embed(source=source, method="pca")
    starts = read_positions(workspace).xs(0, level="t").to_numpy()
    np.testing.assert_allclose(starts[:3], starts[3:], atol=5e-3)
    assert pdist(starts[:3]).min() > 0.02


def test_activation_embedding_requires_network(workspace):
    workspace.record(move_right, Corridor, episodes=1)
    with pytest.raises(VisitorError, match="has a network"):
        workspace.embed(source="activations")
    assert workspace.maps() == []


def test_embedding_is_per_environment(workspace):
    workspace.record(move_right, Corridor, episodes=1)
    workspace.record(lambda _: np.zeros(1), "Pendulum-v1", episodes=1, frames=False)
    assert workspace.embed(method="pca").environment.startswith("Pendulum-v1")
    steps = workspace.steps()
    assert steps["x"].notna().tolist() == [False] * 10 + [True] * 200
    assert workspace.steps("Corridor")["action"].tolist() == [1] * 10


def test_export_warns_if_encoder_deleted(workspace, normalised_models):
    with pytest.warns(UserWarning, match="becomes unavailable"):
        workspace.delete(workspace.embed(source="activations", method="pca").settings.encoder)
    [new_agent] = workspace.record(move_right, "CartPole-v1", episodes=1, frames=False)
    with pytest.warns(UserWarning, match="was deleted"):
        steps = workspace.steps()
    assert steps["x"].isna().tolist() == (steps["agent"] == new_agent.id).tolist()


def test_preview_replaced_by_umap_when_final(workspace):
    def record_and_update(is_final):
        workspace.record(lambda observation: int(observation[2] > 0), "CartPole-v1", episodes=1, frames=False)
        create_or_update_embedding(
            workspace.store, workspace.store.load_catalog().get_environment(), None, is_final, ignore_progress
        )
        return [
            (spec.settings.method, spec.is_preview, len(spec.episode_lengths)) for spec in workspace.maps()
        ]

    assert record_and_update(is_final=False) == record_and_update(is_final=False) == [("pca", True, 1)]
    assert record_and_update(is_final=True) == record_and_update(is_final=True) == [("umap", False, 3)]


def test_transition_embedding_depends_only_on_difference_and_action(workspace):
    workspace.record(lambda _: np.random.randint(2), Corridor(30), episodes=2)  # noqa: NPY002
    workspace.embed(source="transitions")
    bounds = workspace.steps().groupby("action")[["x", "y"]].agg(["min", "max"]).to_numpy()
    assert np.array_equal(bounds[:, ::2], bounds[:, 1::2])
    assert not np.allclose(bounds[0], bounds[1])


def test_activation_embedding_uses_post_activation_values(workspace):
    model = PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [3, 5]}, seed=0)
    [agent] = workspace.record(model, "CartPole-v1", episodes=1, greedy=False, frames=False)
    layers = workspace.layers(agent.id)
    assert [*layers.values()][:3] == ["Dense 1 (3)", "Dense 2 (5)", "Critic's dense 1 (3)"]
    workspace.embed(source="activations", layer=next(iter(layers)), method="pca")
    episode = workspace.episode(agent.episodes[0].id)
    with torch.no_grad():
        hidden = model.policy.mlp_extractor.policy_net[:2](torch.tensor(episode.observations[:-1])).numpy()
    total_std = np.sqrt(hidden.var(axis=0).sum())
    [nearest] = workspace.similar(episode.info.id, 0, count=1)
    assert nearest.distance == pytest.approx(
        np.linalg.norm(hidden[11:] - hidden[0], axis=1).min() / total_std, abs=2e-3
    )
    with pytest.raises(VisitorError, match=r"no layer 'conv'.*policy_net.0"):
        workspace.embed(source="activations", layer="conv")


def test_activation_embeddings_are_aligned(workspace):
    model = PPO("MlpPolicy", "CartPole-v1", seed=0)
    agent_ids = [workspace.record(model, "CartPole-v1", episodes=3, greedy=False, frames=False)[0].id]
    # Negating the layer's weights reflects the representation.
    model.policy.mlp_extractor.policy_net[2].weight.data *= -1
    agent_ids.append(workspace.record(model, "CartPole-v1", episodes=1, frames=False)[0].id)
    embeddings = []
    for agent in agent_ids:
        workspace.embed(source="activations", encoder=agent, method="pca")
        embeddings.append(read_positions(workspace))
    np.testing.assert_allclose(*embeddings, atol=0.02)


def test_auxiliary_embedding_is_not_default(workspace, normalised_models):
    latest = workspace.embed(method="pca")
    figure = workspace.figure("map", link="layer=activations&focus=label:Episode start")
    assert [(spec.settings.source, spec.is_auxiliary) for spec in workspace.maps()] == [
        ("observations", False),
        ("activations", True),
    ]
    assert workspace.maps()[0].id == latest.id
    assert len(figure["layout"]["shapes"]) == 6


def test_missing_features_recomputed_without_changing_positions(workspace):
    workspace.record(move_right, Corridor(40), episodes=2)
    workspace.embed(method="pca")
    before = read_positions(workspace)
    [features] = workspace.store.root.glob("derived/maps/*/features.npz")
    features.unlink()
    assert Workspace(workspace.store.root).fidelity().recall > 0.9
    pd.testing.assert_frame_equal(read_positions(workspace), before, check_exact=True)


def test_action_angle_rejects_3d_actions_before_fitting(workspace):
    box = spaces.Box(-1, 1, (3,))
    workspace.record(lambda _: np.zeros(3), Noise(box, box), episodes=1)
    with pytest.raises(VisitorError, match="continuous actions of size 3"):
        workspace.embed(method="action-angle")
    assert workspace.maps() == []


def test_lasso_link_includes_episodes_recorded_after_fit(workspace):
    workspace.record(move_right, Corridor, episodes=2)
    workspace.embed(method="pca")
    workspace.record(move_right, Corridor, episodes=1)
    assert len(workspace.steps(link="lasso=[-9,-9,9,-9,9,9,-9,9]")) == 30


def test_find_embedding_prefers_observations_over_other_columns(workspace):
    workspace.record(lambda _: np.random.randint(2), Corridor, episodes=4)  # noqa: NPY002
    observation_spec = workspace.embed(method="pca")
    workspace.embed(method="columns", x="t", y="reward")
    assert (
        find_embedding("observations", workspace.store.load_catalog().get_environment(), workspace.maps()).id
        == observation_spec.id
    )


def test_update_of_deleted_embedding_creates_nothing(workspace):
    workspace.record(move_right, Corridor, episodes=1)
    create_or_update_embedding(
        workspace.store, workspace.store.load_catalog().get_environment(), "pca-gone", True, ignore_progress
    )
    assert workspace.maps() == []


def test_scheduler_does_not_resubmit_failed_job(workspace, tmp_path):
    workspace.record(move_right, Corridor, episodes=1)
    workspace.embed(method="pca")
    next(workspace.store.root.glob("derived/maps/*/features.npz")).unlink()
    job_queue = JobQueue(tmp_path / "jobs", 1)
    embedded_steps = WorkspaceCache(workspace.store).find_embedded_steps("", "")
    scheduler = EmbeddingUpdateScheduler(job_queue, read_only=False)
    assert scheduler.schedule_update(embedded_steps, with_features=True)
    job_queue.finish(job_queue.list_jobs()[0].id, "failed", "")
    assert not scheduler.schedule_update(embedded_steps)
    assert not scheduler.schedule_update(embedded_steps, with_features=True)
    assert len(job_queue.list_jobs()) == 1
