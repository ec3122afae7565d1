"""The search for a small edit to an image that changes a policy's greedy action."""

from collections.abc import Callable, Iterator
from itertools import batched, combinations
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.explanations.generator import CounterfactualGenerator, PolicyFunction
from rlvisitor.analysis.explanations.vector_counterfactual import compute_target_margin

DESCENT_STEPS = 40
STEP_SIZE = 0.03
WAYPOINT_INTERVAL = 4
# The number of nearest training states that are taken at the start of the descent, and at each waypoint.
START_NEIGHBOURS, WAYPOINT_NEIGHBOURS = 24, 4
# The largest pixel difference, in grey levels, that counts as invisible.
VISIBILITY_THRESHOLD = 24
MAX_COMBINED_REGIONS = 4
MAX_EDITS = 640
BATCH_SIZE = 32
# Penalises a net change of brightness: a moved object is more plausible than an added or removed one.
IMBALANCE_COST = 2
# The target must lead by this fraction of its score, or rounding errors could change the greedy action.
RELATIVE_MARGIN = 1e-4


class ImageCounterfactual(NamedTuple):
    image: Array | None
    """None if no edit gave the target action."""
    reconstruction: Array
    """The generator's reconstruction of the unchanged image."""


class _Edit(NamedTuple):
    """The replacement of some regions of an image by the pixels of `source`."""

    cost: float
    source: Array
    region_map: Array
    """The region label of each pixel."""
    regions: tuple[int, ...]


def generate_image_counterfactual(
    model: CounterfactualGenerator,
    policy: PolicyFunction,
    image: Array,
    target: int,
    action_mask: Mask,
    read_training_images: Callable[[Array], Array] | None,
) -> ImageCounterfactual:
    """Find the cheapest edit to `image` that makes `target` the greedy action.

    The image's content latent is decoded with the policy latents of states that have the target action. An
    edit replaces a few of the regions in which such a decoded image differs from the reconstruction.

    Args:
        model: The trained generator.
        policy: The agent.
        image: The observation, as uint8 with channels first.
        target: The index of the action.
        action_mask: The valid actions.
        read_training_images: Maps indices of training states to their images. The decoder blurs small
            objects, so if this is given, an edit takes its pixels from the training state whose policy latent
            was decoded.
    """
    with torch.no_grad():
        batch = torch.from_numpy(image[None])
        content_latent = model.content_encoder(model.compute_principal_components(batch))
        start_latent = model.encode_policy(policy(batch)[0])
    states = find_target_states(model, start_latent, target)
    with torch.no_grad():
        policy_latents = torch.cat([start_latent, model.training_latents[states]])
        decoded_images = model.decode_images(content_latent.expand(len(policy_latents), -1), policy_latents)
        reconstruction, *generated_images = decoded_images.round().byte().numpy()
        is_recorded = read_training_images is not None
        sources = (
            read_training_images(states.numpy()) if read_training_images and len(states) else generated_images
        )
        edits = [
            edit
            for generated_image, source in zip(generated_images, sources, strict=True)
            for edit in _propose_edits(image, reconstruction, generated_image, source, is_recorded)
        ]
        edits.sort(key=lambda edit: edit.cost)
        # Subsample the expensive edits instead of dropping them: a large change is better than none.
        cheap_edits, expensive_edits = edits[: MAX_EDITS // 2], edits[MAX_EDITS // 2 :]
        edits = cheap_edits + expensive_edits[:: 1 + 2 * len(expensive_edits) // MAX_EDITS]
        for edit_batch in batched(edits, BATCH_SIZE, strict=False):
            candidates = np.array(
                [np.where(np.isin(edit.region_map, edit.regions), edit.source, image) for edit in edit_batch]
            )
            scores = np.where(action_mask, policy(torch.from_numpy(candidates))[1].numpy(), -np.inf)
            if (has_target := compute_target_margin(scores, target, RELATIVE_MARGIN) > 0).any():
                return ImageCounterfactual(candidates[has_target.argmax()], reconstruction)
    return ImageCounterfactual(None, reconstruction)


def find_target_states(model: CounterfactualGenerator, start: Tensor, target: int) -> Tensor:
    """Run the paper's gradient descent on the sphere, from the policy latent `start` toward `target`.

    Returns:
        The indices of the training states with the action `target` that are nearest to the path. The path's
        own latents are not used, since the decoder's output is blurred between those of training states.
    """
    waypoints, latent = [], start
    for step in range(1, DESCENT_STEPS + 1):
        latent = latent.detach().requires_grad_()
        loss = functional.cross_entropy(model.policy_head(latent), torch.tensor([target]))
        [gradient] = torch.autograd.grad(loss, latent)
        tangent = functional.normalize(gradient - (gradient * latent).sum() * latent, dim=1)
        latent = functional.normalize(latent - STEP_SIZE * tangent, dim=1).detach()
        if step % WAYPOINT_INTERVAL == 0:
            waypoints.append(latent)
    [candidates] = torch.nonzero(model.training_actions == target, as_tuple=True)
    neighbours = [
        (latents @ model.training_latents[candidates].T).topk(min(count, len(candidates))).indices.flatten()
        for latents, count in ((start, START_NEIGHBOURS), (torch.cat(waypoints), WAYPOINT_NEIGHBOURS))
    ]
    return candidates[torch.unique(torch.cat(neighbours))]


def _propose_edits(
    image: Array, reconstruction: Array, generated_image: Array, source: Array, is_recorded: bool
) -> Iterator[_Edit]:
    """Yield combinations of the regions in which `generated_image` differs most from `reconstruction`.

    `source` supplies the new pixels. It is a training image if `is_recorded`, else `generated_image`.
    """
    generated_difference = np.abs(generated_image.astype(np.int16) - reconstruction).max(axis=0)
    is_regenerated = generated_difference > VISIBILITY_THRESHOLD
    change = source.astype(np.int16) - image
    if not is_recorded:
        change *= np.abs(change) > VISIBILITY_THRESHOLD
        source = (image + change).astype(np.uint8)
    # The dilation merges nearby pixels into one object.
    kernel = np.ones((1 + 2 * max(1, min(image.shape[1:]) // 28),) * 2, np.uint8)
    is_changed = change.any(axis=0) if is_recorded else is_regenerated
    region_count, region_map = cv2.connectedComponents(cv2.dilate(np.asarray(is_changed, np.uint8), kernel))

    def sum_by_region(values: Array) -> Array:
        return np.bincount(region_map.ravel().astype(np.intp), values.ravel(), region_count)

    energy = sum_by_region(np.square(generated_difference * is_regenerated, dtype=np.float64))
    absolute_change, net_change = sum_by_region(np.abs(change).sum(axis=0)), sum_by_region(change.sum(axis=0))
    visible_pixels = sum_by_region(np.abs(change).max(axis=0) > VISIBILITY_THRESHOLD)
    # Label 0 is the background.
    ranked_regions = [
        label for label in np.argsort(-energy).tolist() if label and energy[label] and visible_pixels[label]
    ]
    subsets = {
        subset for size in (1, 2, 3) for subset in combinations(ranked_regions[:MAX_COMBINED_REGIONS], size)
    }
    for regions in sorted((subsets | {tuple(ranked_regions)}) - {()}):
        labels = list(regions)
        if visible_pixels[labels].sum() > 1:
            cost = absolute_change[labels].sum() + IMBALANCE_COST * abs(net_change[labels].sum())
            yield _Edit(cost, source, region_map, regions)
