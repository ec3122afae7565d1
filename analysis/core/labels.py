"""Labels. They refer to steps, not to embedding coordinates, so they stay valid across embeddings."""

from collections.abc import Iterable
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field, StringConstraints

from rlvisitor.analysis.core.arrays import Mask
from rlvisitor.analysis.core.errors import wrap_validation_errors
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.query.syntax import MAX_QUERY_LENGTH
from rlvisitor.analysis.core.query.tokens import join_alternatives

MAX_STEP_INDEX = 2**40

Span = tuple[int, int]
"""The half-open step range [start, end)."""


def _normalise_spans(spans: tuple[Span, ...]) -> tuple[Span, ...]:
    """Validate and sort `spans`, and merge those that overlap or are adjacent."""
    merged_spans: list[Span] = []
    for start, end in sorted(spans):
        if not 0 <= start < end < MAX_STEP_INDEX:
            raise ValueError(f"a step range must satisfy 0 <= start < end < 2**40, got [{start}, {end}]")
        if merged_spans and start <= merged_spans[-1][1]:
            merged_spans[-1] = (merged_spans[-1][0], max(end, merged_spans[-1][1]))
        else:
            merged_spans.append((start, end))
    return tuple(merged_spans)


Spans = Annotated[tuple[Span, ...], AfterValidator(_normalise_spans)]


class Label(FrozenModel):
    """A named set of steps: those in `steps`, and those that its `query` selects."""

    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)]
    note: str = Field("", max_length=10_000)
    steps: dict[str, Spans]
    """The labelled step ranges, by episode id. Iterating `Workspace.labels` adds those of `query`."""
    authors: tuple[Annotated[str, StringConstraints(max_length=200)], ...] = Field((), max_length=1000)
    query: dict[str, Annotated[str, StringConstraints(max_length=MAX_QUERY_LENGTH)]] = Field(
        default_factory=dict, exclude_if=lambda query: not query
    )
    """The saved query's expression, by `Environment.key`. If empty, it is neither stored nor hashed."""

    @property
    def step_count(self) -> int:
        return sum(end - start for spans in self.steps.values() for start, end in spans)


def merge_authors(existing_authors: tuple[str, ...], *new_authors: str) -> tuple[str, ...]:
    """Append `new_authors` to `existing_authors`, dropping duplicates and empty names."""
    return tuple(dict.fromkeys(filter(None, (*existing_authors, *new_authors))))


def merge_labels(labels: Iterable[Label]) -> tuple[Label, ...]:
    """Merge labels with the same name into one that has all their steps, queries, notes and authors."""
    labels_by_name: dict[str, Label] = {}
    for label in labels:
        if existing := labels_by_name.get(label.name):
            steps = {
                episode_id: existing.steps.get(episode_id, ()) + label.steps.get(episode_id, ())
                for episode_id in existing.steps | label.steps
            }
            query = existing.query | {
                key: join_alternatives(existing.query.get(key, text), text)
                for key, text in label.query.items()
            }
            has_note = f"\n{label.note}\n" in f"\n{existing.note}\n"
            with wrap_validation_errors():
                label = Label(
                    name=label.name,
                    note=existing.note if has_note else f"{existing.note}\n{label.note}".strip(),
                    steps=steps,
                    authors=merge_authors(existing.authors, *label.authors),
                    query=query,
                )
        labels_by_name[label.name] = label
    return tuple(labels_by_name.values())


def find_spans(mask: Mask) -> tuple[Span, ...]:
    """Return the index range of each run of True in `mask`."""
    padded_mask = np.zeros(len(mask) + 2, np.bool_)
    padded_mask[1:-1] = mask
    edges = (padded_mask[1:] != padded_mask[:-1]).nonzero()[0].tolist()
    return tuple(zip(edges[::2], edges[1::2], strict=True))
