"""Action-angle UMAP (Metz et al., 2023): an embedding in which each step points in its action's direction."""

import re
from typing import Any, NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.spaces import ActionSpec

ANGULAR_LOSS_WEIGHT = 0.1
# In UMAP's units, where neighbours are about 0.1 apart. A shorter step has no meaningful direction.
MIN_STEP_LENGTH = 1e-3
NEGATIVE_SAMPLES = 5
ITERATIONS = 200
EDGE_BATCH_SIZE = 60_000
LEARNING_RATE = 0.03
DIRECTIONS_BY_NAME = {
    "UP": (0, 1), "NORTH": (0, 1), "DOWN": (0, -1), "SOUTH": (0, -1),
    "LEFT": (-1, 0), "WEST": (-1, 0), "RIGHT": (1, 0), "EAST": (1, 0),
}  # fmt: skip
_DIRECTION_PATTERN = re.compile("|".join(DIRECTIONS_BY_NAME))
# Matches a full action name such as UPLEFTFIRE or LEFT ENGINE, but not PICK UP.
_DIRECTIONAL_ACTION_PATTERN = re.compile(f"(?:{_DIRECTION_PATTERN.pattern}|[ _-])+(?:FIRE| ENGINE)?")


class DirectionTargets(NamedTuple):
    """Pairs of consecutive states, as rows of an embedding, each with the unit vector to follow."""

    starts: Array
    ends: Array
    directions: Array


def compute_action_directions(spec: ActionSpec) -> Array:
    """Return the unit direction of each discrete action, with shape (action_count, 2).

    If any action's name states a direction, the names are used, and actions without one get a zero vector.
    Otherwise action k of n gets the angle 2πk/n.
    """
    named_directions = np.array([_parse_direction(name.upper()) for name in spec.names])
    if named_directions.any():
        return _normalise_rows(named_directions)
    angles = 2 * np.pi * np.arange(len(spec.names)) / len(spec.names)
    return np.column_stack([np.cos(angles), np.sin(angles)])


def compute_target_directions(actions: Array, spec: ActionSpec) -> Array:
    """Return the target direction of each step of one episode, with shape (step_count, 2).

    A zero vector means no target. The last step has none, because its next state is not embedded.

    Raises:
        VisitorError: If the actions are neither discrete nor continuous in one or two dimensions.
    """
    if spec.kind == "none":
        raise VisitorError("Action-angle UMAP requires actions, but these episodes have none.")
    actions = actions.reshape(len(actions), -1)
    if spec.kind == "discrete":
        directions = compute_action_directions(spec)[actions[:, 0].astype(np.intp) - spec.start]
    elif spec.kind == "continuous" and actions.shape[1] <= 2:
        with np.errstate(invalid="ignore"):
            midpoint = np.nan_to_num(np.add(spec.low, spec.high) / 2, posinf=0, neginf=0)
        offsets = np.nan_to_num(actions - midpoint, posinf=0, neginf=0)
        directions = _normalise_rows(np.pad(offsets, ((0, 0), (0, 2 - actions.shape[1]))))
    else:
        raise VisitorError(
            "Action-angle UMAP requires discrete actions, or continuous actions in one or two dimensions, "
            f"got {spec.kind} actions of size {len(spec.names)}."
        )
    directions[-1] = 0
    return directions


def refine_umap_directions(model: Any, targets: DirectionTargets, seed: int) -> Array:
    """Refine a fitted UMAP, so that the steps in `targets` follow their directions.

    Adam minimises UMAP's cross-entropy plus `ANGULAR_LOSS_WEIGHT` times the mean of 1 − cos(angle) between
    each step and its target direction.

    Returns:
        The refined positions, with the shape of `model.embedding_`.
    """
    import torch
    from scipy.linalg import orthogonal_procrustes

    initial_positions = np.asarray(model.embedding_, np.float32)
    if not len(targets.starts):
        return initial_positions
    # The UMAP loss is invariant to rotation and reflection, so start from the best one.
    initial_directions = _normalise_rows(initial_positions[targets.ends] - initial_positions[targets.starts])
    initial_positions = initial_positions @ orthogonal_procrustes(initial_directions, targets.directions)[0]
    graph, rng = model.graph_.tocoo(), np.random.default_rng(seed)
    edges = np.repeat(np.arange(graph.nnz), np.ceil(4 * graph.data).astype(np.intp))
    positions = torch.tensor(initial_positions, dtype=torch.float32, requires_grad=True)
    target_directions = torch.tensor(targets.directions, dtype=torch.float32)
    optimiser = torch.optim.Adam([positions])

    def compute_displacements(start_rows: Array, end_rows: Array) -> torch.Tensor:
        endpoints = [
            positions.index_select(0, torch.from_numpy(rows).long()) for rows in (start_rows, end_rows)
        ]
        return endpoints[1] - endpoints[0]

    def compute_non_edge_odds(start_rows: Array, end_rows: Array) -> torch.Tensor:
        odds: torch.Tensor = (
            model._a * (compute_displacements(start_rows, end_rows).square().sum(dim=1) + 1e-3) ** model._b
        )
        return odds

    for iteration in range(ITERATIONS):
        batch = edges[rng.integers(len(edges), size=min(len(edges), EDGE_BATCH_SIZE))]
        heads = np.tile(graph.row[batch], NEGATIVE_SAMPLES)
        attraction = compute_non_edge_odds(graph.row[batch], graph.col[batch]).log1p()
        negative_tails = rng.integers(len(initial_positions), size=len(heads))
        repulsion = compute_non_edge_odds(heads, negative_tails).reciprocal().log1p()
        displacements = compute_displacements(targets.starts, targets.ends)
        lengths = (displacements.square().sum(dim=1) + MIN_STEP_LENGTH**2).sqrt()
        angular_errors = (1 - (displacements * target_directions).sum(dim=1) / lengths) * (
            lengths > 2**0.5 * MIN_STEP_LENGTH
        )
        optimiser.zero_grad()
        umap_loss = attraction.mean() + NEGATIVE_SAMPLES * repulsion.mean()
        (umap_loss + ANGULAR_LOSS_WEIGHT * angular_errors.mean()).backward()  # type: ignore[no-untyped-call]
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - iteration / ITERATIONS)
        optimiser.step()
    return positions.detach().numpy()


def _parse_direction(action_name: str) -> Array:
    if not _DIRECTIONAL_ACTION_PATTERN.fullmatch(action_name):
        return np.zeros(2, int)
    vectors = [DIRECTIONS_BY_NAME[name] for name in _DIRECTION_PATTERN.findall(action_name)]
    return np.asarray(np.sum([(0, 0), *vectors], axis=0))


def _normalise_rows(vectors: Array) -> Array:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1))
