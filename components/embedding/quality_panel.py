"""The panel with an embedding's neighbour recall and the states most similar to the current one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from dash import html

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.columns import DISTORTION
from rlvisitor.analysis.embedding.quality import EmbeddingQuality
from rlvisitor.components.common.controls import Node, build_button


class SimilarStepTile(NamedTuple):
    episode: str
    t: int
    title: str
    distance: float
    image_url: str | None
    position: Array


def build_quality_panel(
    quality: EmbeddingQuality, row: int, source: str, tiles: Sequence[SimilarStepTile]
) -> list[Node]:
    """Build the panel for the cursor's `row`. `source` names what was embedded, such as "observations"."""
    if not quality.neighbours:
        return [
            html.P("The map has too few unique states to compute its neighbour recall.", className="hint")
        ]
    local_recall = 1 - quality.distortion[row]
    tooltip = (
        f"The fraction of a state's {quality.neighbours} nearest {source} "
        "(in up to 50 principal components) that the map preserves"
    )
    summary = f"It keeps {quality.recall:.0%} of true neighbours"
    return [
        html.P(
            summary + (f", and {local_recall:.0%} around the cursor." if np.isfinite(local_recall) else "."),
            title=tooltip,
        ),
        build_button("Colour by distortion", className="link", data_set={"colour": DISTORTION}),
        html.H3(
            "Most similar states", title=f"By their {source}, before embedding. They are circled on the map."
        ),
        html.Div(
            [_build_tile(rank, tile) for rank, tile in enumerate(tiles, start=1)], className="similar-states"
        ),
    ]


def _build_tile(rank: int, tile: SimilarStepTile) -> Node:
    caption = html.Small(f"{tile.title}, step {tile.t:,}")
    return build_button(
        [html.Img(src=tile.image_url, alt="") if tile.image_url else caption, html.B(str(rank))],
        f"{tile.title}, step {tile.t:,}: distance {tile.distance:.2g}",
        "similar-state" if tile.image_url else "similar-state text-only",
        data_set={"episode": tile.episode, "t": tile.t},
        data_point=tile.position.tolist() if np.isfinite(tile.position).all() else None,
    )
