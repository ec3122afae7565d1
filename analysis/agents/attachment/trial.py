"""A trial that chooses among candidate networks by their agreement with recorded actions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.agents.attachment.actions import format_bounds
from rlvisitor.analysis.agents.policy_files.candidates import format_candidate_labels, format_open_options
from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.attachment import MATCH_TOLERANCE, compute_action_errors
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.network_options import NetworkOptions
from rlvisitor.analysis.core.spaces import ActionSpec

# A candidate is clearly worse than another if its error is over this multiple of the other's, plus a margin.
MIN_ERROR_RATIO = 2
DISCRETE_MARGIN_STEPS = 3
CONTINUOUS_MARGIN = 1e-4


class Candidate(NamedTuple):
    options: NetworkOptions
    action: ActionSpec


def choose_by_agreement(
    candidates: Sequence[Candidate], actions: Sequence[Array], recorded_actions: Array, ranges: Array | None
) -> tuple[Candidate, str]:
    """Return the first candidate that no other is clearly better than, and a line with every error.

    No candidate is rejected unless the best is clearly better than a constant action, because the one that
    happens to be closest to another policy's actions need not be the true one.

    Args:
        candidates: Grouped by action space, the default one first.
        actions: Each candidate's deterministic actions on the states of `recorded_actions`.
        ranges: As for `compute_action_errors`.

    Raises:
        VisitorError: If the remaining candidates differ in activation function, or in their actions.
    """

    def compute_error(rows: Array) -> float:
        return float(compute_action_errors(rows, recorded_actions, ranges).mean())

    errors, step_count = [*map(compute_error, actions)], len(recorded_actions)
    margin = DISCRETE_MARGIN_STEPS / step_count if ranges is None else CONTINUOUS_MARGIN
    threshold = MIN_ERROR_RATIO * min(errors) + margin
    if ranges is None:
        constant_error = 1 - int(np.unique(recorded_actions, return_counts=True)[1].max()) / step_count
    else:
        constant_error = compute_error(
            np.broadcast_to(np.median(recorded_actions, 0), recorded_actions.shape)
        )
    remaining = [
        index for index, error in enumerate(errors) if error <= threshold or constant_error <= threshold
    ]
    remaining = [index for index in remaining if candidates[index].action == candidates[remaining[0]].action]
    labels = format_candidate_labels([candidate.options for candidate in candidates])
    if any(candidate.action != candidates[0].action for candidate in candidates):
        labels = [
            " + ".join(filter(None, (label, format_bounds(candidate.action))))
            for label, candidate in zip(labels, candidates, strict=True)
        ]
    ranking = np.argsort(errors, kind="stable")
    results = "; ".join(f"{labels[index]} {errors[index]:.2%}" for index in ranking)
    results = f"{'Mismatched actions' if ranges is None else 'Mean errors, of the range'}: {results}"
    first_index, open_options = remaining[0], [candidates[index].options for index in remaining]
    if len({options.activation for options in open_options}) > 1 or any(
        compute_action_errors(actions[index], actions[first_index], ranges).max() > MATCH_TOLERANCE
        for index in remaining
    ):
        raise VisitorError(
            "the file does not hold all of its network's settings, and the recorded actions cannot tell the "
            f"candidates apart. {results}. Pass {format_open_options(open_options)}."
        )
    return candidates[first_index], (
        f"The file does not hold all of its settings. A trial on {format_count(step_count, 'recorded step')} "
        f"chose {labels[first_index]}. {results}"
    )
