"""The card data of a highlight, for the Highlights page and the report."""

import numpy as np

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.app.workflows.summaries.highlights import Clip
from rlvisitor.cache.store import Store
from rlvisitor.components.summaries.highlights import ClipCard


def build_clip_card_data(
    store: Store, agent: AgentEntry, rank: int, clip: Clip, video_url: str | None, explore_url: str
) -> ClipCard:
    """Add the caption and, for discrete actions, the name of the action at the important step."""
    episode, spec = store.open_episode(clip.episode), agent.spec.action
    action = spec.format_action(episode.read_actions(np.array([clip.t]))) if spec.kind == "discrete" else ""
    return ClipCard(
        rank=rank,
        caption=f"{episode.info.title}, step {clip.t:,}",
        action=action,
        importance=clip.importance,
        curve=clip.curve,
        highlight_index=clip.t - clip.start,
        video_url=video_url,
        explore_url=explore_url,
    )
