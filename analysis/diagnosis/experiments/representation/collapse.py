"""The criteria of representation collapse, and the layer in which it originates."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from rlvisitor.analysis.core.formatting import format_percent
from rlvisitor.analysis.diagnosis.experiments.representation.layer_statistics import Layer, NetworkStatistics

# The dormant fractions from which a layer is collapsed in absolute terms, for a first and a later layer.
# The maxima among RL Zoo's working agents are 4% and 52% in actors, and 68% and 94% in Q-networks.
ACTOR_DORMANT_FRACTIONS = (0.6, 0.85)
Q_NETWORK_DORMANT_FRACTIONS = (0.85, 0.95)
# For tanh and other saturating activations, of whose units none is dormant in those actors.
BOUNDED_DORMANT_FRACTION = 0.6
# Of the maximum rank. The minimum among those agents is 78%.
WEIGHT_RANK_FRACTION = 0.6
# Against a reference checkpoint: the remaining part of its active units, and of its feature rank.
ACTIVE_UNIT_RATIO = 0.55
FEATURE_RANK_RATIO = 0.25
# Ordinary training makes many ReLUs dormant after the first layer.
DEEP_ACTIVE_UNIT_RATIO = 0.35
# A layer with fewer dormant units than this does not explain one with under this part of its active fraction.
PARTIAL_DORMANT_FRACTION = 0.8
INHERITED_ACTIVE_RATIO = 0.25

Symptom = Literal["non-finite-weights", "weight-rank", "dormant-units", "feature-rank"]


class Collapse(NamedTuple):
    """The collapsed layer of the last checkpoint of a history."""

    layer_name: str
    symptom: Symptom
    first_index: int
    """The index of the checkpoint from which the layer stays collapsed."""


def find_symptom(
    network: NetworkStatistics, layer_name: str, reference: NetworkStatistics | None = None
) -> Symptom | None:
    """Return how a layer is collapsed in absolute terms or, with a `reference`, against that checkpoint."""
    layer = network.layers[layer_name]
    current = layer.statistics
    previous = reference.layers[layer_name].statistics if reference else None
    if current.weight_norm is None:
        return None if previous and previous.weight_norm is None else "non-finite-weights"
    if not layer.is_hidden:
        # Some initialisations set the output layer to zero, and a Q-value may be large but nearly constant.
        is_lost = previous and previous.feature_rank and not current.feature_rank
        return "feature-rank" if is_lost and network.has_constant_action else None
    is_dormant = current.dormant_fraction >= _get_dormant_threshold(network, layer)
    has_low_rank = current.weight_rank <= WEIGHT_RANK_FRACTION * current.max_weight_rank
    if previous is None:
        return "dormant-units" if is_dormant else "weight-rank" if has_low_rank else None
    # Ordinary training does not make the action independent of the observation.
    is_unusual = is_dormant or layer.is_first or layer.is_bounded or network.has_constant_action
    ratio = ACTIVE_UNIT_RATIO if is_unusual else DEEP_ACTIVE_UNIT_RATIO
    if _has_fallen(1 - current.dormant_fraction, 1 - previous.dormant_fraction, ratio):
        return "dormant-units"
    if has_low_rank and _has_fallen(current.weight_rank, previous.weight_rank, WEIGHT_RANK_FRACTION):
        return "weight-rank"
    if _has_fallen(current.feature_rank, previous.feature_rank, FEATURE_RANK_RATIO):
        return "feature-rank"
    return None


def find_collapse(
    history: Sequence[NetworkStatistics], reference_index: int | None = None, is_actor: bool = True
) -> Collapse | None:
    """Return the origin of the last checkpoint's collapse, or None if no layer is collapsed.

    The origin is the layer that collapsed first and, among those, the nearest to the input, since the layers
    after it inherit constant or low-rank inputs.

    Args:
        history: Checkpoints with the same layers, in training order.
        reference_index: The earlier checkpoint to compare with, or None for the absolute criteria.
        is_actor: Whether to search the layers that determine the action, or the others.
    """
    reference = None if reference_index is None else history[reference_index]
    collapses = []
    for name, layer in history[-1].layers.items():
        if layer.is_actor == is_actor and (symptom := find_symptom(history[-1], name, reference)):
            first_index = len(history) - 1
            while first_index and find_symptom(history[first_index - 1], name, reference):
                first_index -= 1
            collapses.append(Collapse(name, symptom, first_index))
    collapses = _drop_partial_collapses(history[-1], collapses)
    return min(collapses, key=lambda collapse: collapse.first_index, default=None)


def describe_symptom(symptom: Symptom, layer: Layer) -> str:
    """Return a clause such as "94% of its 64 units are dormant"."""
    statistics = layer.statistics
    match symptom:
        case "non-finite-weights":
            return "its weights contain NaN or infinity"
        case "weight-rank":
            return f"its weight matrix has rank {statistics.weight_rank} of {statistics.max_weight_rank}"
        case "dormant-units":
            state = "saturated or constant" if layer.is_bounded else "dormant"
            fraction_text = format_percent(statistics.dormant_fraction)
            return f"{fraction_text} of its {statistics.unit_count:,} units are {state}"
        case "feature-rank":
            return f"the features of its {statistics.unit_count:,} units have rank {statistics.feature_rank}"


def _get_dormant_threshold(network: NetworkStatistics, layer: Layer) -> float:
    if layer.is_bounded:
        return BOUNDED_DORMANT_FRACTION
    fractions = Q_NETWORK_DORMANT_FRACTIONS if network.is_q_network else ACTOR_DORMANT_FRACTIONS
    return fractions[0 if layer.is_first else 1]


def _drop_partial_collapses(network: NetworkStatistics, collapses: Sequence[Collapse]) -> list[Collapse]:
    """Remove the layers whose dormancy is moderate, and far below that of another collapsed hidden layer."""
    fractions = {
        collapse: network.layers[collapse.layer_name].statistics.dormant_fraction
        for collapse in collapses
        if collapse.symptom == "dormant-units"
    }
    min_active_fraction = 1 - max(fractions.values(), default=0)
    return [
        collapse
        for collapse in collapses
        if (fraction := fractions.get(collapse, 1)) >= PARTIAL_DORMANT_FRACTION
        or min_active_fraction >= INHERITED_ACTIVE_RATIO * (1 - fraction)
    ]


def _has_fallen(value: float, previous_value: float, ratio: float) -> bool:
    return previous_value > 0 and value <= ratio * previous_value
