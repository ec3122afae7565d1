import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA

from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart
from rlvisitor.analysis.embedding.action_angle_umap import compute_target_directions
from rlvisitor.analysis.embedding.features import FeatureBlock, build_state_blocks
from rlvisitor.analysis.embedding.landmarks import LandmarkEmbedding, find_unique_rows
from rlvisitor.analysis.embedding.methods import NONLINEAR_METHODS, EmbeddingMethod
from rlvisitor.analysis.embedding.pca import PcaReducer
from rlvisitor.analysis.embedding.quality import compute_embedding_quality
from rlvisitor.analysis.embedding.settings import EmbeddingSettings
from tests.support.action_angles import compute_angular_error


def make_clusters(count, seed=0):
    labels = np.arange(count) % 3
    features = np.eye(10)[labels] + np.random.default_rng(seed).normal(0, 0.05, (count, 10))
    return features.astype(np.float32), labels


@pytest.mark.parametrize("method", ["umap", "densmap", "tsne", "pca"])
def test_embedding_separates_clusters_is_deterministic_and_transforms_new_states(method):
    (features, labels), (new_features, new_labels) = make_clusters(300), make_clusters(60, seed=1)
    embedding, positions = LandmarkEmbedding.fit(features, EmbeddingSettings(method=method))
    assert np.array_equal(LandmarkEmbedding.fit(features, EmbeddingSettings(method=method))[1], positions)
    assert (labels[KDTree(positions).query(positions, 6)[1]] == labels[:, None]).all()
    assert np.array_equal(labels[KDTree(positions).query(embedding.transform(new_features))[1]], new_labels)
    assert np.array_equal(embedding.transform(features), positions)


def test_embedding_identical_states_share_position():
    features = np.tile(make_clusters(40)[0], (25, 1))
    features[40:] += np.random.default_rng(0).normal(0, 3e-8, features[40:].shape).astype(np.float32)
    assert find_unique_rows(features)[0].tolist() == list(range(40))
    positions = LandmarkEmbedding.fit(features, EmbeddingSettings())[1]
    assert np.array_equal(positions, np.tile(positions[:40], (25, 1)))


def test_embedding_interpolates_states_beyond_max_landmarks(monkeypatch):
    monkeypatch.setitem(
        NONLINEAR_METHODS, "umap", EmbeddingMethod(NONLINEAR_METHODS["umap"].fit, 100, "umap")
    )
    features, labels = make_clusters(400)
    embedding, positions = LandmarkEmbedding.fit(features, EmbeddingSettings())
    assert len(embedding.landmarks) == 100
    assert (labels[KDTree(positions).query(positions, 6)[1]] == labels[:, None]).all()


@pytest.mark.parametrize("count", [1, 2, 8, 9])
@pytest.mark.parametrize("method", ["umap", "tsne"])
def test_embedding_few_states(count, method):
    positions = LandmarkEmbedding.fit(
        np.arange(count, dtype=np.float32)[:, None], EmbeddingSettings(method=method)
    )[1]
    assert np.isfinite(positions).all()
    assert len(np.unique(positions, axis=0)) == count


def test_pca_reducer_matches_sklearn():
    rng = np.random.default_rng(0)
    pixels = np.clip(
        128 + (rng.normal(size=(500, 3)) * [9, 5, 2]) @ rng.normal(size=(3, 400)), 0, 255
    ).astype(np.uint8)
    blocks = [FeatureBlock(pixels, has_shared_unit=True)]
    actual, expected = PcaReducer.fit(blocks)(blocks), PCA(3).fit_transform(pixels)
    assert all(abs(np.corrcoef(actual[:, k], expected[:, k])[0, 1]) > 0.9999 for k in range(3))


def test_pca_reducer_invariant_to_feature_scale():
    values = np.random.default_rng(0).normal(size=(50, 2))
    unscaled, rescaled = (
        [FeatureBlock(values * scale, has_shared_unit=False)] for scale in ([1, 1], [1000, 0.001])
    )
    np.testing.assert_allclose(
        pdist(PcaReducer.fit(unscaled)(unscaled)), pdist(PcaReducer.fit(rescaled)(rescaled)), atol=1e-4
    )


def test_pca_reducer_non_finite_values():
    values = np.random.default_rng(0).normal(size=(50, 3))
    values[0], values[:, 2] = [np.nan, np.inf, 0], np.nan
    blocks = [FeatureBlock(values, has_shared_unit=False)]
    features = PcaReducer.fit(blocks)(blocks)
    assert np.isfinite(features).all()
    assert len(np.unique(features, axis=0)) == 50


def test_state_blocks_factored_discrete_state():
    part = ObservationPart(kind="discrete", shape=(), categories=(12,), factors=(3, 4))
    [block] = build_state_blocks({"": np.array([0, 5, 11])}, (part,))
    assert block.values.tolist() == [[0, 0], [1, 1], [2, 3]]


def test_action_angle_umap_reduces_angular_error_and_preserves_recall():
    # This test is in this module so that only one test process compiles UMAP.
    rng = np.random.default_rng(0)
    spec = ActionSpec(kind="discrete", names=("RIGHT", "UP", "LEFT", "DOWN"))
    actions = np.repeat(rng.integers(4, size=(12, 12)), 5, axis=1)
    # Each action moves along its own axis in 4-D, so plain UMAP cannot recover the directions.
    states = np.concatenate(
        [np.cumsum(np.eye(4)[[0, *episode_actions[:-1]]], axis=0) for episode_actions in actions]
    )
    states = (states + rng.normal(0, 0.1, states.shape)).astype(np.float32)
    directions = np.concatenate(
        [compute_target_directions(episode_actions, spec) for episode_actions in actions]
    )
    baseline, refined = (
        LandmarkEmbedding.fit(states, EmbeddingSettings(), targets)[1] for targets in (None, directions)
    )
    assert compute_angular_error(refined, directions) < 0.6 * compute_angular_error(baseline, directions)
    recalls = [
        compute_embedding_quality(states, positions, positions).recall for positions in (baseline, refined)
    ]
    assert recalls[1] > 0.85 * recalls[0]
