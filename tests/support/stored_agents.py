"""A stored agent that runs without torch, and helpers that read and corrupt stored files."""

import zipfile

import numpy as np

from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.trees.agent import serialise_tree
from rlvisitor.analysis.trees.tree import Tree
from tests.support.step_tables import make_agent_spec


def add_stump(workspace, name="stump", env=None):
    """Store a one-split tree that pushes CartPole towards the pole's lean, and lasts about 40 steps."""
    tree = Tree.from_dict({"feature": 2, "threshold": 0.0, "left": {"value": [0]}, "right": {"value": [1]}})
    observation_parts = (ObservationPart(kind="vector", shape=(4,)),)
    spec = make_agent_spec(
        name, kind="tree", env=env or EnvConfig(id="CartPole-v1"), observation=observation_parts
    )
    return workspace.store.add_agent(spec, serialise_tree(tree))


def snapshot_episodes(workspace):
    """Return each episode's info and the bytes of its arrays, by episode id."""
    episodes = (
        workspace.episode(info.id)
        for agent in workspace.store.load_catalog().agents
        for info in agent.episodes
    )
    return {
        episode.info.id: (
            episode.info,
            {name: np.asarray(array).tobytes() for name, array in (episode.arrays | episode.scalars).items()},
        )
        for episode in episodes
    }


def get_episode_path(workspace, info):
    return workspace.store.root / "agents" / info.agent / "episodes" / f"{info.id.partition('_')[2]}.zip"


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip_byte(path, member=None):
    """Invert the middle byte of a file, or of one `member` of a zip."""
    data = bytearray(path.read_bytes())
    target_bytes = zipfile.ZipFile(path).read(member) if member else data
    data[data.index(target_bytes) + len(target_bytes) // 2] ^= 0xFF
    path.write_bytes(data)
