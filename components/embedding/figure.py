"""The Plotly figure that displays the embedding's image and handles pan, zoom and click."""

from typing import Any

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.columns import describe_column
from rlvisitor.analysis.embedding.settings import EmbeddingSettings
from rlvisitor.analysis.embedding.spatial_index import Box
from rlvisitor.components.common.figures import build_axis, build_figure
from rlvisitor.components.common.images import encode_data_uri, encode_png

AXIS_MARGINS = {"l": 56, "r": 0, "t": 0, "b": 40}
ZERO_MARGINS = dict.fromkeys("lrtb", 0)


def get_margins(settings: EmbeddingSettings) -> dict[str, int]:
    """Return the plot margins. Only an embedding of two columns has meaningful axes to label."""
    return AXIS_MARGINS if settings.method == "columns" else ZERO_MARGINS


def build_embedding_figure(
    image: Array,
    box: Box,
    settings: EmbeddingSettings,
    lasso: tuple[float, ...],
    overlays: dict[str, list[dict[str, Any]]],
) -> dict[str, Any]:
    """Build the figure.

    Args:
        image: The RGBA raster that fills `box`.
        box: The axis ranges.
        settings: The embedding's settings, which name the axes.
        lasso: The lasso's vertices as x0, y0, x1, y1, …, or an empty tuple.
        overlays: Plotly objects under the optional keys "shapes" and "annotations".
    """

    def build_column_axis(column: str | None, low: float, high: float) -> dict[str, Any]:
        return build_axis(
            describe_column(column).label if column else "", range=[low, high], visible=bool(column)
        )

    vertices = [f"{x},{y}" for x, y in zip(lasso[::2], lasso[1::2], strict=True)]
    lasso_shape = {
        "type": "path",
        "path": f"M{'L'.join(vertices)}Z",
        "line": {"color": "#8a919e", "width": 1.5, "dash": "dot"},
    }
    return build_figure(
        [],
        xaxis=build_column_axis(settings.x, box.left, box.right),
        yaxis=build_column_axis(settings.y, box.bottom, box.top),
        margin=get_margins(settings),
        images=[
            {
                # Use a data URI, because Plotly would fetch a URL and then encode the image again.
                "source": encode_data_uri(encode_png(image), "png"),
                "xref": "x",
                "yref": "y",
                "x": box.left,
                "y": box.top,
                "sizex": box.right - box.left,
                "sizey": box.top - box.bottom,
                "sizing": "stretch",
                "layer": "below",
            }
        ],
        shapes=overlays.get("shapes", []) + ([lasso_shape] if lasso else []),
        annotations=overlays.get("annotations", []),
        dragmode="pan",
        hovermode="closest",
        clickanywhere=True,
    )
