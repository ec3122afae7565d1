"""Olson's method on 12x12 images of a ball and a paddle, with a policy that moves toward the ball."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rlvisitor.analysis.explanations.generator import CounterfactualGenerator, GeneratorConfig
from rlvisitor.analysis.explanations.generator_training import TrainingConfig, train_generator
from rlvisitor.analysis.explanations.image_counterfactual import (
    find_target_states,
    generate_image_counterfactual,
)

STATES = [(x, y, paddle) for x in range(12) for y in range(9) for paddle in range(1, 11)]
IMAGES = np.zeros((len(STATES), 1, 12, 12), np.uint8)
for image, (x, y, paddle) in zip(IMAGES, STATES, strict=True):
    image[0, y, x] = image[0, 11, paddle - 1 : paddle + 2] = 255
NO_MASK = np.ones(3, bool)


def run_policy(images):
    """Return the ball's and the paddle's columns as the hidden layer. The ball's height is ignored."""
    ball, paddle = images[:, 0, :9].float().sum(1), images[:, 0, 11].float()
    ball, paddle = (row / (row.sum(1, keepdim=True) + 1) for row in (ball, paddle))
    offset = (ball - paddle) @ torch.arange(12.0)
    return torch.cat([ball, paddle], 1), torch.stack([-offset, torch.full_like(offset, 1.5), offset], 1)


def predict_actions(images):
    return run_policy(torch.as_tensor(images))[1].argmax(1).numpy()


def train_small_generator(adversarial_weight, images=IMAGES):
    config = TrainingConfig(adversarial_weight, steps=700)
    return train_generator(
        torch.from_numpy(images), run_policy, config, content_dim=4, policy_dim=8, hidden_dim=24
    )


def encode_content(model, images):
    return model.content_encoder(model.compute_principal_components(images))


def sample_queries(count):
    """Return pairs of a row of `IMAGES` and a target action other than its greedy one."""
    rng = np.random.default_rng(0)
    rows = rng.choice(len(STATES), count, replace=False)
    return zip(rows, (predict_actions(IMAGES[rows]) + rng.integers(1, 3, count)) % 3, strict=True)


@pytest.fixture(scope="module")
def model():
    return train_small_generator(5)


def test_decoded_images_have_target_action(model):
    """Decode the nearest latent with the target action, without the search for a sparse edit."""
    is_valid = []
    for row, target in sample_queries(200):
        batch = torch.from_numpy(IMAGES[row : row + 1])
        start = model.encode_policy(run_policy(batch)[0])
        latents = model.training_latents[find_target_states(model, start, target)]
        nearest = latents[(latents @ start.T).argmax()][None]
        decoded = model.decode_images(encode_content(model, batch).expand(2, -1), torch.cat([start, nearest]))
        is_valid.append([*predict_actions(decoded)] == [*predict_actions(batch), target])
    assert np.mean(is_valid) >= 0.85


def test_adversarial_loss_removes_action_from_content_latent():
    """An indicator pixel, which the policy ignores, usually shows its action to the content encoder."""
    rng, actions, images = np.random.default_rng(0), predict_actions(IMAGES), IMAGES.copy()
    indicators = np.where(rng.random(len(actions)) < 0.8, actions, rng.integers(3, size=len(actions)))
    images[np.arange(len(actions)), 0, 9, 4 * indicators] = 255

    def compute_probe_accuracy(adversarial_weight):
        model = train_small_generator(adversarial_weight, images)
        latents = encode_content(model, torch.from_numpy(images)).numpy()
        probe = make_pipeline(StandardScaler(), LogisticRegression())
        return probe.fit(latents, actions).score(latents, actions)

    assert compute_probe_accuracy(50) < compute_probe_accuracy(0) - 0.1


@pytest.mark.parametrize("read_training_images", [IMAGES.__getitem__, None])
def test_image_counterfactual_is_valid_sparse_and_visible(model, read_training_images):
    changed_pixel_counts = []
    for row, target in sample_queries(40):
        image, _ = generate_image_counterfactual(
            model, run_policy, IMAGES[row], target, NO_MASK, read_training_images
        )
        if image is not None:
            assert predict_actions(image[None]) == target
            change = np.abs(image.astype(int) - IMAGES[row])
            assert change[change > 0].min() > (254 if read_training_images else 24)
            changed_pixel_counts.append(np.count_nonzero(change))
    assert len(changed_pixel_counts) >= 36
    assert np.median(changed_pixel_counts) <= 6


def test_image_counterfactual_is_none_for_constant_policy():
    def run_constant_policy(images):
        features, scores = run_policy(images)
        return features, torch.tensor([[1.0, 0, 0]]) + 0 * scores

    config = TrainingConfig(steps=5)
    model = train_generator(torch.from_numpy(IMAGES), run_constant_policy, config, hidden_dim=8)
    result = generate_image_counterfactual(
        model, run_constant_policy, IMAGES[0], 2, NO_MASK, IMAGES.__getitem__
    )
    assert result.image is None


def test_generator_round_trips_through_stored_keys():
    stored_config = (
        '{"picture":[1,12,12],"features":24,"actions":3,"states":9,"components":5,'
        '"scenery":4,"code":8,"width":2}'
    )
    config = GeneratorConfig.model_validate_json(stored_config)
    assert config.model_dump_json() == stored_config
    original, loaded = CounterfactualGenerator(config), CounterfactualGenerator(config)
    weights = original.export_weights()
    assert {key.partition(".")[0] for key in weights} == {
        *("E", "D", "Q", "P", "from_scenery", "from_code", "to_patches", "patch_in", "patch_out"),
        *("place", "backdrop", "pixel_mean", "pixel_axes", "feature_mean", "feature_scale"),
        *("codes", "choices"),
    }
    loaded.load_weights(weights)
    torch.testing.assert_close(loaded.state_dict(), original.state_dict(), rtol=0, atol=0)
