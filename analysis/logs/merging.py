"""Merging of the sources of one run's scalars, so that each point appears once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.scalar_series import ScalarSeries

EVENTS_KIND = "events"


class Segment(FrozenModel):
    """The origin of a consecutive part of a log, such as the event file that each resume starts."""

    kind: str = EVENTS_KIND
    """Segments of one kind continue each other. Those of another kind may repeat their points."""
    directory_name: str
    start_time: float
    end_time: float
    """The wall times of its first and last records, in seconds since the epoch, or a version number."""


def assign_series_names(
    sources: Sequence[tuple[Segment | None, Iterable[str]]],
) -> dict[str, list[tuple[int, str]]]:
    """Return the (source index, tag) pairs of each series, given each source's segment and tags.

    A series is named by its tag. Writers that logged one tag at the same time into different directories, as
    `add_scalars` and Keras do, logged different quantities. Those are named "TAG (DIRECTORY)".
    """
    indices_by_tag: dict[str, list[int]] = defaultdict(list)
    for index, (_, tags) in enumerate(sources):
        for tag in tags:
            indices_by_tag[tag].append(index)
    members: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for tag, indices in indices_by_tag.items():
        segments = [sources[index][0] for index in indices]
        pairs = combinations(filter(None, segments), 2)
        ambiguous_kinds = {first.kind for first, second in pairs if _are_concurrent(first, second)}
        for index, segment in zip(indices, segments, strict=True):
            name = f"{tag} ({segment.directory_name})" if segment and segment.kind in ambiguous_kinds else tag
            members[name].append((index, tag))
    return dict(members)


def _are_concurrent(first: Segment, second: Segment) -> bool:
    # Equal start times identify copies of one file.
    return (
        first.kind == second.kind
        and first.directory_name != second.directory_name
        and first.start_time != second.start_time
        and max(first.start_time, second.start_time) < min(first.end_time, second.end_time)
    )


def merge_series(parts: Sequence[tuple[Segment | None, ScalarSeries]]) -> ScalarSeries:
    """Merge the nonempty series that several sources hold for one scalar.

    Segments of one kind are concatenated in the order that they were written. Other sources repeat the same
    points, so the longest series is taken, and the others add only the points outside its range of steps.
    """
    candidates = [series for segment, series in parts if segment is None]
    kinds = {segment.kind for segment, _ in parts if segment}
    # Among equally long series, that of the event files is taken.
    for kind in sorted(kinds, key=lambda kind: (kind == EVENTS_KIND, kind)):
        segments = [(segment, series) for segment, series in parts if segment and segment.kind == kind]
        segments.sort(key=lambda part: (part[0].start_time, -len(part[1].steps)))
        distinct = [segments[0][1]]
        for _, series in segments[1:]:
            if not is_prefix(series, distinct[-1]):
                distinct.append(series)
        candidates.insert(0, concatenate_series(distinct))
    merged, *others = sorted(candidates, key=lambda series: -len(series.steps))
    for steps, values in others:
        before, after = steps < merged.steps.min(), steps > merged.steps.max()
        merged = concatenate_series(
            [ScalarSeries(steps[before], values[before]), merged, ScalarSeries(steps[after], values[after])]
        )
    return merged


def concatenate_series(parts: Sequence[ScalarSeries]) -> ScalarSeries:
    if len(parts := [part for part in parts if len(part.steps)] or parts[:1]) == 1:
        return parts[0]
    return ScalarSeries(*map(np.concatenate, zip(*parts, strict=True)))


def is_prefix(prefix: ScalarSeries, series: ScalarSeries) -> bool:
    return all(
        np.array_equal(part, whole[: len(part)], equal_nan=True)
        for part, whole in zip(prefix, series, strict=True)
    )
