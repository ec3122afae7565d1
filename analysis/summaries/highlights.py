"""HIGHLIGHTS and HIGHLIGHTS-DIV (Amir and Amir, 2018), in an offline form for recorded episodes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array

MIN_GAP_STEPS = 10
SIMILARITY_PERCENTILE = 3
# Each candidate's state is read from disk. Without a limit, all would be read if they are all similar.
MAX_CANDIDATES = 2000
PARTIAL_SORT_SIZE = 20_000


class HighlightSpan(NamedTuple):
    """A clip, as row indices into the concatenated episodes."""

    row: int
    """The important step."""
    start: int
    end: int
    """Exclusive."""


class DiversityCriterion(NamedTuple):
    """The similarity test of HIGHLIGHTS-DIV."""

    read_features: Callable[[int, int], Array]
    """Maps a start row and an exclusive end row, both in one episode, to one feature vector per row."""
    threshold: float
    """The Euclidean distance up to which two states are similar."""


def select_highlights(
    importance: Array,
    starts: Array,
    count: int,
    context_steps: int,
    gap: int = MIN_GAP_STEPS,
    diversity: DiversityCriterion | None = None,
) -> list[HighlightSpan]:
    """Select clips by decreasing importance. No clip overlaps another or crosses an episode boundary.

    Args:
        importance: One value per row of the concatenated episodes. Non-finite rows are never selected.
        starts: The first row of each episode, followed by the number of rows.
        count: The maximum number of clips.
        context_steps: The steps that a clip includes on each side of its important step.
        gap: A step is skipped if it is fewer than `context_steps + gap` steps from a selected one.
        diversity: If given, a step is also skipped if it is similar to any state of a selected clip.
    """
    spacing = max(context_steps + gap, 2 * context_steps + 1)
    is_excluded = ~np.isfinite(importance)
    spans: list[HighlightSpan] = []
    clip_features: list[Array] = []
    candidate_count = 0
    for row in _iterate_rows_by_importance(np.where(is_excluded, -np.inf, importance)):
        if is_excluded[row]:
            continue
        candidate_count += 1
        if len(spans) == count or candidate_count > MAX_CANDIDATES + count:
            break
        if diversity and clip_features:
            state = diversity.read_features(row, row + 1)
            distance = min(np.linalg.norm(features - state, axis=1).min() for features in clip_features)
            if distance <= diversity.threshold:
                continue
        next_episode_index = np.searchsorted(starts, row, side="right")
        episode_start, episode_end = int(starts[next_episode_index - 1]), int(starts[next_episode_index])
        start, end = max(episode_start, row - context_steps), min(episode_end, row + context_steps + 1)
        spans.append(HighlightSpan(row, start, end))
        is_excluded[max(episode_start, row - spacing + 1) : min(episode_end, row + spacing)] = True
        if diversity:
            clip_features.append(diversity.read_features(start, end))
    return spans


def compute_similarity_threshold(sample: Array) -> float:
    """Return the `SIMILARITY_PERCENTILE`th percentile of the pairwise distances of the rows of `sample`."""
    if len(sample) < 2:
        return 0.0
    squared_norms = np.einsum("nd,nd->n", sample, sample)
    squared_distances = squared_norms[:, None] + squared_norms - 2 * sample @ sample.T
    pair_distances = squared_distances[np.triu_indices(len(sample), 1)]
    return float(np.sqrt(max(0, np.percentile(pair_distances, SIMILARITY_PERCENTILE))))


def _iterate_rows_by_importance(importance: Array) -> Iterator[int]:
    """Yield the rows by decreasing importance, the earlier one first on a tie.

    The top `PARTIAL_SORT_SIZE` rows nearly always suffice, so the others are sorted only on demand.
    """
    pivot_index = max(0, len(importance) - PARTIAL_SORT_SIZE)
    pivot = np.partition(importance, pivot_index)[pivot_index]
    for rows in (np.flatnonzero(importance >= pivot), np.flatnonzero(importance < pivot)):
        yield from rows[np.argsort(-importance[rows], kind="stable")].tolist()
