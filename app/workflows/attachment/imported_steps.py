"""Reading an imported agent's steps in blocks of bounded size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rlvisitor.analysis.agents.attachment.inputs import NetworkInput
from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.row_stream import get_block_row_count
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.cache.episodes.reader import Episode
from rlvisitor.cache.store import Store

BUNDLE_STEP_COUNT = 250_000
BUNDLE_EPISODE_COUNT = 5000
MAX_BLOCK_STEP_COUNT = 8192
# A convolution's intermediate tensors are many times larger than its input.
MAX_IMAGE_BLOCK_STEP_COUNT = 128
SAMPLE_EPISODE_COUNT = 256

Block = list[tuple[Episode, Array]]
"""Episodes, each with the indices of some of its steps."""


@dataclass(frozen=True)
class ImportedSteps:
    """The episodes of an imported agent that a network is attached to. It pickles, for a worker."""

    store: Store
    agent_id: str
    spec: AgentSpec
    episodes: tuple[EpisodeInfo, ...]

    def iter_bundles(self) -> Iterator[list[Episode]]:
        """Yield the episodes in groups, each of which is stored as one file."""
        bundle: list[Episode] = []
        step_count = 0
        for info in self.episodes:
            bundle.append(self.store.open_episode(info.id))
            step_count += info.length
            if step_count >= BUNDLE_STEP_COUNT or len(bundle) == BUNDLE_EPISODE_COUNT:
                yield bundle
                bundle, step_count = [], 0
        if bundle:
            yield bundle

    def read_sample(self, inputs: Sequence[NetworkInput]) -> tuple[Observation, Array]:
        """Return the inputs and actions of about one block of evenly spaced steps."""
        step_count = get_block_step_count(inputs)
        infos = self.episodes[:: math.ceil(len(self.episodes) / min(SAMPLE_EPISODE_COUNT, step_count))]
        # Odd, so that an action that alternates is sampled in both phases.
        stride = math.ceil(sum(info.length for info in infos) / step_count) | 1
        block = [(self.store.open_episode(info.id), np.arange(0, info.length, stride)) for info in infos]
        return read_inputs(inputs, block), read_actions(block)


def get_block_step_count(inputs: Sequence[NetworkInput]) -> int:
    value_count = sum(math.prod(item.part.shape) for item in inputs)
    has_images = any(item.part.kind == "image" for item in inputs)
    return min(
        get_block_row_count([value_count], np.dtype(np.float32)),
        MAX_IMAGE_BLOCK_STEP_COUNT if has_images else MAX_BLOCK_STEP_COUNT,
    )


def iter_blocks(episodes: Sequence[Episode], step_count: int, is_final: bool = False) -> Iterator[Block]:
    """Yield all steps in order, `step_count` at a time. With `is_final`, only the final observations."""
    block: Block = []
    free_count = step_count
    for episode in episodes:
        steps = np.array([len(episode)]) if is_final else np.arange(len(episode))
        while len(steps):
            block.append((episode, steps[:free_count]))
            steps, free_count = steps[free_count:], max(free_count - len(steps), 0)
            if not free_count:
                yield block
                block, free_count = [], step_count
    if block:
        yield block


def read_inputs(inputs: Sequence[NetworkInput], block: Block) -> Observation:
    """Read the network's inputs, before normalisation."""
    return {item.part.key: item.assemble_rows(partial(_read_part, block)) for item in inputs}


def read_actions(block: Block) -> Array:
    return np.concatenate([episode.read_actions(steps) for episode, steps in block])


def _read_part(block: Block, part: ObservationPart) -> Array:
    return np.concatenate([episode.read_observation_part(part, steps) for episode, steps in block])
