"""Fixed features for learning from feedback, written in torch so that attribution can differentiate them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.spaces import ObservationPart

MAX_TABLE_SIZE = 10_000
FOURIER_FEATURE_COUNT = 1024
# Of the Gaussian kernels that the Fourier features approximate, in standard deviations of the states.
KERNEL_BANDWIDTHS = (0.5, 1.0, 2.0, 4.0)
# A local feature's radius is at most twice the distance from its centre to this many neighbours.
NEIGHBOUR_COUNT = 8
# Standardised states that are closer than this count as equal.
DISTANCE_TOLERANCE = 1e-3
# A local feature falls linearly to 0 over the outer 1 / EDGE_SLOPE of its radius.
EDGE_SLOPE = 4


def get_table_size(parts: Sequence[ObservationPart]) -> int | None:
    """Return the number of states, or None unless they are discrete and at most `MAX_TABLE_SIZE`."""
    size = math.prod(count for part in parts for count in part.categories)
    return size if all(part.kind == "discrete" for part in parts) and size <= MAX_TABLE_SIZE else None


def flatten_observations(parts: Sequence[ObservationPart], observations: Mapping[str, Tensor]) -> Tensor:
    """Return `observations` as a (batch, features) matrix, with each discrete feature one-hot encoded."""
    columns: list[Tensor] = []
    for part in parts:
        values = _flatten_batch(observations[part.key])
        encoded_parts = [
            one_hot(values[:, index].long() % count, count) for index, count in enumerate(part.categories)
        ]
        columns += encoded_parts or [values]
    return torch.cat([column.float() for column in columns], dim=1)


def encode_one_hot_states(
    parts: Sequence[ObservationPart], observations: Mapping[str, Tensor], table_size: int
) -> Tensor:
    """Return the one-hot encoding of each discrete state's index, of shape (batch, `table_size`)."""
    values = torch.cat([_flatten_batch(observations[part.key]) for part in parts], dim=1)
    state_indices = torch.zeros(len(values), dtype=torch.long)
    for feature, count in enumerate(count for part in parts for count in part.categories):
        state_indices = state_indices * count + values[:, feature].long() % count
    return one_hot(state_indices, table_size).float()


def fit_fourier_features(states: Array, seed: int) -> dict[str, Array]:
    """Return the parameters of random Fourier features (Rahimi and Recht, 2007), scaled to `states`."""
    rng, input_size = np.random.default_rng([seed, 4]), states.shape[1]
    bandwidths = np.resize(KERNEL_BANDWIDTHS, FOURIER_FEATURE_COUNT)
    frequencies = (
        rng.standard_normal((input_size, FOURIER_FEATURE_COUNT)) / bandwidths / math.sqrt(input_size)
    )
    phases = rng.uniform(0, 2 * np.pi, FOURIER_FEATURE_COUNT)
    return _fit_standardisation(states) | {"frequencies": frequencies, "phases": phases}


def fit_local_features(centres: Array, anchor_states: Array) -> dict[str, Array]:
    """Return the parameters of one radial feature with compact support around each of `centres`.

    No radius extends past the nearest of `anchor_states`, so a weight on these features has no effect there.
    """
    scaling = _fit_standardisation(np.vstack([centres, anchor_states]))
    scaled_centres, scaled_anchors = (
        torch.from_numpy((states - scaling["mean"]) / scaling["spread"])
        for states in (centres, anchor_states)
    )
    distances = torch.cdist(scaled_centres.double(), torch.cat([scaled_centres, scaled_anchors]).double())
    # A state that is both a centre and an anchor counts as a centre.
    distances[distances < DISTANCE_TOLERANCE] = math.inf
    neighbour_distances = distances.topk(min(NEIGHBOUR_COUNT, distances.shape[1]), largest=False).values
    radii = 2 * neighbour_distances.nan_to_num(posinf=0).amax(dim=1)
    if len(scaled_anchors):
        radii = radii.minimum(distances[:, len(scaled_centres) :].amin(dim=1))
    return scaling | {"centres": scaled_centres.numpy(), "radii": radii.clamp(min=DISTANCE_TOLERANCE).numpy()}


class FeatureMap(nn.Module):
    """The features that `fit_fourier_features` or `fit_local_features` describe, or without any the identity.

    Attributes:
        fourier_output_size: For Fourier features, the output size. It is 0 for the identity.
    """

    def __init__(self, parameters: Mapping[str, Array]) -> None:
        super().__init__()
        self._arrays = {name: torch.tensor(array, dtype=torch.float32) for name, array in parameters.items()}
        self.fourier_output_size = sum(len(parameters.get(name, ())) for name in ("phases", "mean"))

    def forward(self, states: Tensor) -> Tensor:
        if not self._arrays:
            return states
        scaled_states = (states - self._arrays["mean"]) / self._arrays["spread"]
        if "centres" in self._arrays:
            return self._compute_local_features(scaled_states)
        return self._compute_fourier_features(scaled_states)

    def _compute_local_features(self, states: Tensor) -> Tensor:
        # In float32, the matrix multiplication that `cdist` uses loses small distances.
        distances = torch.cdist(states.double(), self._arrays["centres"].double()).float()
        membership = (EDGE_SLOPE * (1 - distances / self._arrays["radii"])).clamp(0, 1)
        # Inverse distance weighting: where supports overlap, the nearest centre dominates.
        weights = membership / (distances + DISTANCE_TOLERANCE) ** 8
        weights = weights / weights.sum(dim=1, keepdim=True).clamp(min=1e-30)
        return weights * membership.amax(dim=1, keepdim=True)

    def _compute_fourier_features(self, states: Tensor) -> Tensor:
        cosines = torch.cos(states @ self._arrays["frequencies"] + self._arrays["phases"])
        # The state's direction generalises feedback to distant states. The unit norm fixes the step size.
        direction = normalize(states, eps=math.sqrt(states.shape[1]))
        return normalize(torch.cat([cosines * math.sqrt(2 / cosines.shape[1]), direction], dim=1))


def _flatten_batch(batch: Tensor) -> Tensor:
    return batch.reshape(len(batch), -1)


def _fit_standardisation(states: Array) -> dict[str, Array]:
    """Return each feature's mean and standard deviation, under their stored keys "mean" and "spread".

    A nearly constant feature gets the largest standard deviation, so that it is not amplified.
    """
    std = states.std(axis=0)
    return {"mean": states.mean(axis=0), "spread": np.where(std > 1e-6, std, std.max() or 1)}
