"""The input source, method and hyperparameters of an embedding."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import Field, model_validator

from rlvisitor.analysis.core.columns import OBSERVATION_PREFIX, describe_column
from rlvisitor.analysis.core.frozen_model import FrozenModel

Source = Literal["observations", "activations", "transitions"]
Method = Literal["umap", "action-angle", "densmap", "tsne", "pca", "columns"]

SOURCE_LABELS: dict[Source, str] = {
    "observations": "Observations",
    "activations": "Activations",
    "transitions": "Transitions",
}
METHOD_LABELS: dict[Method, str] = {
    "umap": "UMAP",
    "action-angle": "Action-angle UMAP",
    "densmap": "densMAP",
    "tsne": "t-SNE",
    "pca": "PCA",
    "columns": "Two columns",
}
PARAMETERS_BY_METHOD: dict[Method, tuple[str, ...]] = {
    "umap": ("source", "encoder", "layer", "neighbours", "min_distance", "seed"),
    "action-angle": ("source", "encoder", "layer", "neighbours", "min_distance", "seed"),
    "densmap": ("source", "encoder", "layer", "neighbours", "min_distance", "seed"),
    "tsne": ("source", "encoder", "layer", "perplexity", "seed"),
    "pca": ("source", "encoder", "layer"),
    "columns": ("x", "y"),
}


def get_parameter_names(method: Method, source: Source) -> set[str]:
    """Return the fields of `EmbeddingSettings`, other than `method`, that affect this method and source."""
    return set(PARAMETERS_BY_METHOD[method]) - (set() if source == "activations" else {"encoder", "layer"})


class EmbeddingSettings(FrozenModel):
    method: Method = "umap"
    source: Source = "observations"
    encoder: str | None = None
    """The id of the agent whose network encodes every state, including those that other agents visited."""
    layer: str | None = None
    """The layer whose activations are embedded. Default: the last hidden layer."""
    neighbours: int = Field(12, ge=2, le=200)
    min_distance: float = Field(0.1, ge=0, le=1)
    perplexity: float = Field(30, ge=2, le=200)
    seed: int = Field(0, ge=0, lt=2**32)
    x: str | None = None
    y: str | None = None

    @model_validator(mode="after")
    def _validate_method(self) -> Self:
        if self.method == "columns" and not (self.x and self.y):
            raise ValueError(f"method='columns' requires both x and y, got x={self.x!r}, y={self.y!r}")
        if self.method == "action-angle" and self.source == "transitions":
            raise ValueError(
                "method='action-angle' orients the steps between states, so source cannot be 'transitions'"
            )
        return self

    def reset_unused_fields(self) -> EmbeddingSettings:
        """Return a copy with the unused fields at their defaults, so that equivalent settings are equal."""
        return EmbeddingSettings(
            **self.model_dump(include={"method", *get_parameter_names(self.method, self.source)})
        )

    @property
    def is_observation_based(self) -> bool:
        if self.method == "columns":
            return all(str(key).startswith(OBSERVATION_PREFIX) for key in (self.x, self.y))
        return self.source == "observations"

    def format_full_title(self, agent_titles: Mapping[str, str]) -> str:
        """Return `title`, followed by the encoder's entry in `agent_titles` and the layer, if set."""
        return " · ".join(filter(None, [self.title, agent_titles.get(self.encoder or ""), self.layer]))

    @property
    def title(self) -> str:
        if self.method == "columns":
            return " against ".join(
                describe_column(str(key)).label.rpartition(": ")[2] for key in (self.y, self.x)
            )
        return f"{METHOD_LABELS[self.method]} of {self.source}"
