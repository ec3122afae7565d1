"""The colours of run groups and their runs."""

from collections.abc import Sequence

import numpy as np

from rlvisitor.analysis.core.runs import RunGroup
from rlvisitor.components.common.colours import CATEGORICAL_PALETTE, interpolate_colours

# The positions of a group's first and last run, on a gradient from black through its colour to white.
SHADE_RANGE = (0.37, 0.7)


def assign_group_colours(groups: Sequence[RunGroup]) -> dict[str, str]:
    """Return a colour for each group name. Pass all groups of an environment, so that hiding changes none."""
    return {
        group.name: CATEGORICAL_PALETTE[index % len(CATEGORICAL_PALETTE)]
        for index, group in enumerate(groups)
    }


def assign_run_colours(groups: Sequence[RunGroup]) -> dict[str, str]:
    """Return a colour for each run id: a shade of its group's colour, or its own if there is one group."""
    if len(groups) == 1:
        return {
            run.id: CATEGORICAL_PALETTE[index % len(CATEGORICAL_PALETTE)]
            for index, run in enumerate(groups[0].runs)
        }
    colours: dict[str, str] = {}
    for group, colour in zip(groups, assign_group_colours(groups).values(), strict=True):
        positions = np.linspace(*SHADE_RANGE, len(group.runs)) if len(group.runs) > 1 else np.array([0.5])
        shades = interpolate_colours(("#000000", colour, "#ffffff"), positions)
        colours.update(zip((run.id for run in group.runs), shades, strict=True))
    return colours
