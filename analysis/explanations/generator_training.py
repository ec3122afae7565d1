"""Training of a counterfactual generator on an agent's recorded images."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rlvisitor.analysis.agents.devices import CPU
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.analysis.explanations.generator import CounterfactualGenerator, GeneratorConfig, PolicyFunction

BATCH_SIZE = 128
PATCHES_PER_IMAGE = 20
# A ball covers a thousandth of an image, so a patch with motion gets this much extra sampling weight.
MOTION_WEIGHT = 12
EPOCHS, MIN_STEPS, MAX_STEPS = 120, 1000, 12_000
LEARNING_RATE = 2.5e-3
MAX_PRINCIPAL_COMPONENTS = 64
# After this fraction of training, the agent must keep its action on a few reconstructions of each batch.
CONSISTENCY_START_FRACTION = 0.65
CONSISTENCY_BATCH_SIZE = 12
# Action scores are scaled to logits whose median gap between the two best actions is this.
MEDIAN_LOGIT_GAP = 1.5
MIN_LOG_PROBABILITY = -12
RECONSTRUCTION_WEIGHT = 8
POLICY_WEIGHT = 2
MMD_WEIGHT = 100
CONSISTENCY_WEIGHT = 10
CONTENT_L2_WEIGHT = 0.01


@dataclass(frozen=True)
class TrainingConfig:
    adversarial_weight: float = 5
    """The paper's λ: the weight of the loss that removes action information from the content latent."""
    steps: int | None = None
    """The number of gradient steps. By default `EPOCHS` epochs, clipped to [`MIN_STEPS`, `MAX_STEPS`]."""
    max_seconds: float = 540
    """The time limit. A machine that is too slow for `steps` takes fewer."""


class TrainingData(NamedTuple):
    """The training set, with one row per image in each tensor."""

    images: Tensor
    principal_components: Tensor
    features: Tensor
    """The agent's last hidden layer."""
    log_probabilities: Tensor
    patch_weights: Tensor
    """The sampling weight of each patch."""


def train_generator(
    images: Tensor,
    policy: PolicyFunction,
    config: TrainingConfig,
    progress: Progress = ignore_progress,
    device: torch.device = CPU,
    **model_dims: int,
) -> CounterfactualGenerator:
    """Train a generator with a fixed seed, and return it frozen on the CPU.

    Args:
        images: Observations in temporal order, as uint8 with channels first.
        policy: The agent to explain.
        config: The adversarial weight and the training budget.
        progress: Called with the fraction of training that is done.
        device: Where the gradient steps run. Preprocessing runs on the CPU.
        **model_dims: Overrides for the optional fields of `GeneratorConfig`.
    """
    with _seed_and_flush_denormals(device):
        batches = torch.split(images, BATCH_SIZE)
        with torch.no_grad():
            outputs = [policy(batch) for batch in batches]
        features, scores = (torch.cat(tensors) for tensors in zip(*outputs, strict=True))
        median_gap = scores.topk(2).values.diff().neg().median()
        logit_scale = MEDIAN_LOGIT_GAP / float(median_gap or 1)
        model = _initialise_model(images, features, scores.shape[1], model_dims)
        data = TrainingData(
            images=images,
            principal_components=torch.cat([model.compute_principal_components(batch) for batch in batches]),
            features=features,
            log_probabilities=(logit_scale * scores).log_softmax(1).clamp(min=MIN_LOG_PROBABILITY),
            patch_weights=torch.cat([_compute_patch_weights(model, batch) for batch in batches]),
        )
        fit_generator(model, data, policy, logit_scale, config, progress, device)
    model.cpu().requires_grad_(False)
    model.training_latents, model.training_actions = model.encode_policy(features), scores.argmax(1).float()
    return model


def fit_generator(
    model: CounterfactualGenerator,
    data: TrainingData,
    policy: PolicyFunction,
    logit_scale: float,
    config: TrainingConfig,
    progress: Progress,
    device: torch.device,
) -> None:
    """Move `model` to `device` and run the gradient steps. `logit_scale` converts action scores to logits.

    No step copies a value to the host, since that would synchronise with a GPU.
    """
    model.to(device)
    data = TrainingData(*(tensor.to(device) for tensor in data))
    image_count, patch_count = data.patch_weights.shape
    patch_grid, column_count = model.unfold_patch_grid(data.images), model.grid_shape[1]
    discriminator_optimiser = torch.optim.Adam(model.discriminator.parameters(), 1e-3, fused=True)
    parameters = [
        parameter for name, parameter in model.named_parameters() if not name.startswith("discriminator.")
    ]
    optimiser = torch.optim.Adam(parameters, LEARNING_RATE, betas=(0.9, 0.98), fused=True)
    step_count = config.steps or min(max(EPOCHS * image_count // BATCH_SIZE, MIN_STEPS), MAX_STEPS)
    for fraction in _iterate_training_fractions(step_count, config.max_seconds, progress):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(0.01 + 30 * fraction, 1, 2 * (1 - fraction))
        rows = torch.randint(image_count, (BATCH_SIZE,), device=device)
        patches = torch.multinomial(data.patch_weights[rows], min(PATCHES_PER_IMAGE, patch_count))
        targets = patch_grid[rows[:, None], patches // column_count, patches % column_count].flatten(2) / 255
        content_latents = model.content_encoder(data.principal_components[rows])
        policy_latents = model.encode_policy(data.features[rows])
        log_probabilities = data.log_probabilities[rows]
        logits = model.decode_patch_logits(content_latents, policy_latents, patches)
        discriminator_output = model.discriminator(content_latents).log_softmax(1)
        # This has the gradient of the pixels' cross-entropy, and is cheaper than computing its value.
        loss = (logits * (logits.detach().sigmoid() - targets)).sum() * RECONSTRUCTION_WEIGHT / BATCH_SIZE
        loss += config.adversarial_weight * (discriminator_output.exp() * discriminator_output).sum(1).mean()
        loss += POLICY_WEIGHT * functional.mse_loss(model.policy_head(policy_latents), log_probabilities)
        loss += (
            MMD_WEIGHT * _compute_mmd(policy_latents)
            + CONTENT_L2_WEIGHT * content_latents.square().sum(1).mean()
        )
        if fraction > CONSISTENCY_START_FRACTION:
            subset = slice(CONSISTENCY_BATCH_SIZE)
            _, scores = policy(model.decode_images(content_latents[subset], policy_latents[subset]))
            reconstruction_output = (logit_scale * scores).log_softmax(1)
            log_likelihood = (log_probabilities[subset].exp() * reconstruction_output).sum(1).mean()
            loss -= CONSISTENCY_WEIGHT * log_likelihood
        _take_gradient_step(optimiser, loss)
        predictions = model.discriminator(content_latents.detach()).softmax(1)
        discriminator_loss = functional.mse_loss(predictions, log_probabilities.exp())
        _take_gradient_step(discriminator_optimiser, discriminator_loss)


def _initialise_model(
    images: Tensor, features: Tensor, action_count: int, model_dims: dict[str, int]
) -> CounterfactualGenerator:
    """Create a generator, and set its normalisation statistics and background from the data."""
    sample = images[:: 1 + len(images) // 3000]
    pixels = sample[:, -1].flatten(1).float()
    component_count = min(MAX_PRINCIPAL_COMPONENTS, *pixels.shape)
    data_dims = {
        "image_shape": images.shape[1:],
        "feature_dim": features.shape[1],
        "action_count": action_count,
        "state_count": len(images),
        "component_count": component_count,
    }
    model = CounterfactualGenerator(GeneratorConfig.model_validate({**data_dims, **model_dims}))
    model.pixel_mean = pixels.mean(0)
    _, singular_values, axes = torch.svd_lowrank(pixels - model.pixel_mean, component_count)
    # Partial whitening amplifies the minor components without letting them dominate the major ones.
    axis_scales = (singular_values * singular_values[0]).sqrt().clamp(min=1)
    model.pixel_axes = 2 * len(pixels) ** 0.5 * axes / axis_scales
    std = features.std(0, correction=0)
    model.feature_mean = features.mean(0)
    model.feature_scale = 1 / (std + 0.3 * std.sum() / std.count_nonzero().clamp(min=1) + 1e-8)
    mean_patches = model.extract_patches(sample).mean(0, dtype=torch.float32) / 255
    model.background_logits.data = mean_patches.logit(0.003)
    return model


def _compute_patch_weights(model: CounterfactualGenerator, images: Tensor) -> Tensor:
    """Weight the patches of consecutive `images` by whether they differ from the previous image's."""
    patches = model.extract_patches(images)
    return 1 + MOTION_WEIGHT * (patches != patches.roll(1, 0)).any(2).float()


def _compute_mmd(latents: Tensor) -> Tensor:
    """Return the maximum mean discrepancy from a uniform distribution on the sphere, up to a constant.

    The kernel is the inverse multiquadric.
    """
    prior = functional.normalize(torch.randn_like(latents), dim=1)
    return (1 / (3 - 2 * latents @ latents.T)).mean() - 2 * (1 / (3 - 2 * latents @ prior.T)).mean()


def _take_gradient_step(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    torch.autograd.backward(loss, inputs=optimiser.param_groups[0]["params"])
    optimiser.step()


def _iterate_training_fractions(step_count: int, max_seconds: float, progress: Progress) -> Iterator[float]:
    """Yield, before each step, the used fraction of `step_count` or `max_seconds`, whichever is larger."""
    start_time = time.monotonic()
    for step in range(step_count):
        # The first 10% of the time is not counted. The first steps are slow, and they must not make a run
        # that finishes in time depend on the clock.
        time_fraction = ((time.monotonic() - start_time) / max_seconds - 0.1) / 0.9
        if (fraction := max(step / step_count, time_fraction)) >= 1:
            return
        if step % 20 == 0:
            progress("Training the generator", fraction)
        yield fraction


@contextmanager
def _seed_and_flush_denormals(device: torch.device) -> Iterator[None]:
    """Seed torch's random number generators and flush denormal numbers, and undo both on exit."""
    # Adam's moment estimates for rarely sampled patches become denormal numbers, which are slow.
    torch.set_flush_denormal(True)
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(0)
            yield
    finally:
        torch.set_flush_denormal(False)
