"""An attribution as an overlay image, as the data of Explore's step detail, and as a file."""

from pathlib import Path
from typing import Any

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.explanations.methods import Attribution
from rlvisitor.app.workflows.common.validation import validate_suffix
from rlvisitor.cache.io.atomic import write_external_file
from rlvisitor.cache.store import Store
from rlvisitor.components.common.images import encode_data_uri, encode_png, render_observation
from rlvisitor.components.explanations.attribution import build_attribution_chart, render_overlay


def render_attribution_image(store: Store, episode_id: str, t: int, attribution: Attribution) -> Array | None:
    """Render `attribution` as an overlay, or return None if the observation has no image.

    The background is the rendered frame if the observation is known to cover all of it. Otherwise it is the
    newest image of the observation.
    """
    episode = store.open_episode(episode_id)
    part = next((part for part in episode.parts if part.kind == "image"), None)
    if part is None:
        return None
    spec = store.read_agent_spec(episode.info.agent)
    observes_full_frame = (spec.atari or spec.env.id.startswith("CarRacing")) and spec.has_registered_env
    if observes_full_frame and episode.frames is not None:
        return render_overlay(episode.frames[t], attribution.parts[part.key])
    channels = episode.read_state_part(part, np.array([t]))[0]
    channels = channels if len(channels) == 3 else channels[-1:]
    unstacked_part = part.model_copy(update={"shape": channels.shape, "stack": 1})
    background = render_observation({part.key: channels}, (unstacked_part,))
    return None if background is None else render_overlay(background, attribution.parts[part.key])


def build_attribution_panel(
    store: Store, episode_id: str, t: int, attribution: Attribution
) -> dict[str, Any]:
    """Return the JSON from which the browser shows `attribution` in the step detail."""
    image = render_attribution_image(store, episode_id, t, attribution)
    return {
        "image": None if image is None else encode_data_uri(encode_png(image), "png"),
        "chart": build_attribution_chart(attribution, store.open_episode(episode_id).parts),
        "caption": attribution.caption,
        "target": attribution.target,
    }


def save_attribution(
    store: Store, episode_id: str, t: int, attribution: Attribution, output_path: Path
) -> None:
    """Save the single array as .npy, one array per observation part as .npz, or the overlay as .png."""
    suffix, parts = validate_suffix(output_path, ".npy", ".npz", ".png"), attribution.parts
    image = render_attribution_image(store, episode_id, t, attribution) if suffix == ".png" else None
    if suffix == ".png" and image is None:
        raise VisitorError("A .png needs an image observation, and this agent has none. Save it as .npy.")
    if suffix == ".npy" and len(parts) > 1:
        raise VisitorError(f"The observation has several parts ({', '.join(parts)}). Save them as .npz.")
    with write_external_file(output_path) as temp_path, temp_path.open("wb") as file:
        if image is not None:
            file.write(encode_png(image))
        elif suffix == ".npy":
            np.save(file, next(iter(parts.values())))
        else:
            np.savez(file, allow_pickle=False, **{key or "observation": part for key, part in parts.items()})
