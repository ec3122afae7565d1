"""Loading of a stored tree, for display or for export to a file."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.trees.agent import LEAF_COLUMN, TREE_KIND, TreeAgent, load_agent
from rlvisitor.app.workflows.common.validation import validate_suffix
from rlvisitor.cache.io.atomic import write_external_file
from rlvisitor.cache.store import Store

MAX_FREQUENCY_EPISODES = 200


def load_tree_agent(store: Store, agent: AgentEntry) -> TreeAgent:
    """Load the tree of `agent`, or raise `VisitorError` if it is another kind of agent."""
    if agent.spec.kind != TREE_KIND:
        raise VisitorError(f"{agent.title} is not a tree. Use `rlvisitor distil` to distil it into one.")
    return load_agent(agent.spec, store.read_agent_files(agent.id), trust=False)


def compute_leaf_frequencies(store: Store, episodes: Sequence[EpisodeInfo], leaf_count: int) -> Array:
    """Return each leaf's fraction of the steps in the first `MAX_FREQUENCY_EPISODES` of `episodes`."""
    visit_counts = np.zeros(leaf_count)
    for info in episodes[:MAX_FREQUENCY_EPISODES]:
        leaf_numbers = store.open_episode(info.id).scalars[LEAF_COLUMN].astype(np.intp)
        visit_counts += np.bincount(leaf_numbers - 1, minlength=leaf_count)
    return visit_counts / max(1, visit_counts.sum())


def save_tree(tree: TreeAgent, output_path: Path) -> None:
    """Write `tree` to `output_path`, as Python source (.py) or JSON (.json)."""
    suffix = validate_suffix(output_path, ".py", ".json")
    with write_external_file(output_path) as temp_path:
        text = tree.as_python() if suffix == ".py" else json.dumps(tree.as_json(), indent=1)
        temp_path.write_text(text, encoding="utf-8")
