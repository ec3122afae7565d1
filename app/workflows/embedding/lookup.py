"""Resolution of an embedding's name in the URL state: an id, or the source that a layer requires."""

from collections.abc import Sequence

from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.analysis.embedding.settings import EmbeddingSettings
from rlvisitor.app.workflows.embedding.fit import select_encoder
from rlvisitor.cache.repositories.embeddings import EmbeddingSpec

# An auxiliary embedding uses the latest embedding's method if it is one of these, and UMAP otherwise.
INHERITED_METHODS = ("umap", "densmap", "tsne", "pca")


def find_observation_embedding(specs: Sequence[EmbeddingSpec]) -> EmbeddingSpec | None:
    """Return the latest embedding of observations, or None.

    An embedding of two other columns, such as step against reward, is only the fallback.
    """
    candidates = [spec for spec in specs if spec.settings.source == "observations"]
    return min(candidates, key=lambda spec: not spec.settings.is_observation_based, default=None)


def find_embedding(
    name: str, environment: Environment, specs: Sequence[EmbeddingSpec]
) -> EmbeddingSpec | EmbeddingSettings | None:
    """Resolve `name` to a stored embedding, or to the settings of an auxiliary one that must be created.

    Args:
        name: An id, "observations", "transitions" or "activations:ENCODER:LAYER". Any other name resolves to
            the latest embedding.
        environment: The environment that `specs` belong to.
        specs: The usable embeddings, latest first. If it is empty, the result is None.
    """
    source, encoder, layer = [*name.split(":", 2), "", ""][:3]
    latest = specs[0] if specs else None
    if latest is None or source not in ("observations", "transitions", "activations"):
        return next((spec for spec in specs if spec.id == name), latest)
    if source == "observations" and (observation_spec := find_observation_embedding(specs)):
        return observation_spec
    required_settings: dict[str, object] = {"source": source}
    if source == "activations":
        is_valid_encoder = any(agent.id == encoder for agent in environment.agents)
        required_settings |= {
            "encoder": select_encoder(environment, encoder if is_valid_encoder else None),
            "layer": layer or None,
        }
    for spec in specs:
        if spec.settings.model_dump(include=set(required_settings)) == required_settings:
            return spec
    inherits_method = latest.settings.method in INHERITED_METHODS and not latest.is_preview
    return EmbeddingSettings.model_validate(
        required_settings | {"method": latest.settings.method if inherits_method else "umap"}
    )
