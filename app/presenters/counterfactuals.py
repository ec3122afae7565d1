"""The images of a counterfactual, for its card and for export."""

from pathlib import Path

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.workflows.common.validation import validate_suffix
from rlvisitor.app.workflows.explanations.counterfactuals import Counterfactual
from rlvisitor.cache.io.atomic import write_external_file
from rlvisitor.components.common.images import concatenate_images, encode_png
from rlvisitor.components.explanations.image_diff import render_image_diff


def render_counterfactual_images(counterfactual: Counterfactual, agent: AgentEntry) -> list[Array]:
    """Render the original, the changed image and their difference. Empty if no image was changed."""
    original, changed = counterfactual.original, counterfactual.changed
    if original is None or changed is None or not agent.spec.has_image_observations:
        return []
    return render_image_diff(original, changed, agent.spec.observation[0])


def save_counterfactual_image(counterfactual: Counterfactual, agent: AgentEntry, output_path: Path) -> None:
    """Save the images of `render_counterfactual_images` side by side as a .png file."""
    validate_suffix(output_path, ".png")
    if not (images := render_counterfactual_images(counterfactual, agent)):
        raise VisitorError(f"There is no changed image to save. {counterfactual.reason}".strip())
    with write_external_file(output_path) as temp_path:
        temp_path.write_bytes(encode_png(concatenate_images(images)))
