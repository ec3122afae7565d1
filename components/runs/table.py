"""The data of the table of run groups. The browser renders and sorts it, which is faster than Dash is."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

from rlvisitor.analysis.core.formatting import format_compact, format_count, format_number, format_percent
from rlvisitor.analysis.core.runs import RunEntry, RunGroup
from rlvisitor.analysis.runs.grouping import format_hyperparameter, list_differing_keys
from rlvisitor.components.runs.colours import assign_group_colours, assign_run_colours
from rlvisitor.components.runs.curves import get_run_token


class Cell(NamedTuple):
    text: str
    sort_value: float | str | None
    """None sorts last in both directions."""


class _Column(NamedTuple):
    key: str
    title: str
    tooltip: str
    build_cell: Callable[[Sequence[RunEntry]], Cell]
    """Summarises the runs of a group, or one run."""


EMPTY_CELL = Cell("–", None)


def serialise_run_table(groups: Sequence[RunGroup], conditions: Mapping[str, str]) -> dict[str, Any]:
    """Return the table's `columns`, and its `groups` with their runs.

    Args:
        groups: All groups of an environment.
        conditions: By run id, the condition of the episodes that the final scores are taken from.
    """
    runs = [run for group in groups for run in group.runs]
    columns = [column for column in _list_columns(runs, conditions) if column.build_cell(runs) != EMPTY_CELL]
    group_colours, run_colours = assign_group_colours(groups), assign_run_colours(groups)
    return {
        "columns": [
            {"key": column.key, "title": column.title, "tooltip": column.tooltip} for column in columns
        ],
        "groups": [
            {
                "name": group.name,
                "note": format_count(len(group.runs), "run"),
                "colour": group_colours[group.name],
                "cells": [column.build_cell(group.runs) for column in columns],
                "runs": [
                    {
                        "id": run.id,
                        "token": get_run_token(run),
                        "name": run.name,
                        "note": format_count(len(run.agents), "checkpoint"),
                        "colour": run_colours[run.id],
                        "checkpoint": run.agents[-1].id,
                        "cells": [column.build_cell([run]) for column in columns],
                    }
                    for run in group.runs
                ],
            }
            for group in groups
        ],
    }


def _list_columns(runs: Sequence[RunEntry], conditions: Mapping[str, str]) -> list[_Column]:
    def make_score_column(name: str, title: str, format_score: Callable[[float], str]) -> _Column:
        tooltip = "Of the last checkpoint's episodes. For a group: the mean ± standard deviation across runs."
        return _Column(
            name, title, tooltip, lambda runs: _build_score_cell(runs, conditions, name, format_score)
        )

    def make_hyperparameter_column(key: str) -> _Column:
        return _Column(
            f"hyperparameter:{key}",
            key,
            "A hyperparameter that differs among the runs",
            lambda runs: _build_hyperparameter_cell(runs, key),
        )

    return [
        make_score_column("mean_return", "Final return", format_number),
        make_score_column("success_rate", "Final success", format_percent),
        _Column("steps", "Steps", "The training step of the last checkpoint", _build_steps_cell),
        *map(make_hyperparameter_column, list_differing_keys(runs)),
        _Column("seed", "Seed", "The seed of training", _build_seed_cell),
    ]


def _build_score_cell(
    runs: Sequence[RunEntry], conditions: Mapping[str, str], name: str, format_score: Callable[[float], str]
) -> Cell:
    scores = [
        score
        for run in runs
        if (group := run.agents[-1].find_group(conditions[run.id]))
        and (score := getattr(group, name)) is not None
        and math.isfinite(score)
    ]
    if not scores:
        return EMPTY_CELL
    text = format_score(mean := fmean(scores))
    if len(scores) > 1:
        text += f" ± {format_score(stdev(scores))}"
    return Cell(text if len(scores) == len(runs) else f"{text} ({len(scores)} of {len(runs)})", mean)


def _build_steps_cell(runs: Sequence[RunEntry]) -> Cell:
    steps = [step for run in runs if (step := run.agents[-1].spec.training_step) is not None]
    if not steps:
        return EMPTY_CELL
    return Cell(" to ".join(dict.fromkeys(map(format_compact, (min(steps), max(steps))))), max(steps))


def _build_hyperparameter_cell(runs: Sequence[RunEntry], key: str) -> Cell:
    texts = dict.fromkeys(
        format_hyperparameter(run.hyperparameters[key]) if key in run.hyperparameters else EMPTY_CELL.text
        for run in runs
    )
    if len(texts) > 1:
        return Cell(", ".join(texts), None)
    if key not in runs[0].hyperparameters:
        return EMPTY_CELL
    [text], value = texts, runs[0].hyperparameters[key]
    return Cell(text, value if isinstance(value, float | int) else text)


def _build_seed_cell(runs: Sequence[RunEntry]) -> Cell:
    seeds = sorted(run.seed for run in runs if run.seed is not None)
    return Cell(", ".join(map(str, seeds)), seeds[0]) if seeds else EMPTY_CELL
