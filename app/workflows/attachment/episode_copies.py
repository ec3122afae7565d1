"""The episodes of an attached agent: the imported steps, with the network's inputs and outputs."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rlvisitor.analysis.agents.attachment.inputs import NetworkInput
from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.attachment import POLICY_ACTION, RECORDED_PREFIX
from rlvisitor.analysis.core.columns import MAX_FEATURE_COLUMNS
from rlvisitor.analysis.core.episode import (
    ACTION_MEAN,
    ENTROPY,
    INFO_PREFIX,
    SUCCESS_SIGNALS,
    VALUE,
    EpisodeInfo,
)
from rlvisitor.analysis.core.episode_batch import EpisodeBatch
from rlvisitor.analysis.core.reward_term_names import find_convention
from rlvisitor.analysis.core.row_stream import RowStream
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.envs.normaliser import Normaliser
from rlvisitor.app.workflows.attachment.evaluation import Evaluation
from rlvisitor.app.workflows.attachment.imported_steps import (
    ImportedSteps,
    get_block_step_count,
    iter_blocks,
    read_inputs,
)
from rlvisitor.cache.episodes.format import ACTIONS
from rlvisitor.cache.episodes.reader import Episode


def iter_episode_batches(
    data: ImportedSteps, evaluation: Evaluation, normaliser: Normaliser | None
) -> Iterator[EpisodeBatch]:
    """Yield one batch per bundle. Observations are streamed from the imported episodes."""
    action_spec, inputs = evaluation.spec.action, evaluation.inputs
    for bundle_index, episodes in enumerate(data.iter_bundles()):
        outputs, infos = evaluation.read_outputs(bundle_index), [episode.info for episode in episodes]
        recorded_actions, policy_actions = outputs.pop(ACTIONS), outputs.pop(POLICY_ACTION)
        if action_spec.kind == "continuous":
            outputs.setdefault(ACTION_MEAN, policy_actions)
            if recorded_actions.dtype.kind != "f":
                recorded_actions = recorded_actions.astype(np.float32)
        elif action_spec.kind != "discrete":
            recorded_actions = recorded_actions.astype(np.int64)
        normalised_inputs = [item for item in inputs if normaliser and item.part.key in normaliser.mean]
        has_final_observations = all(info.has_final_observation for info in infos)
        yield EpisodeBatch(
            lengths=np.array([info.length for info in infos]),
            observations=_stream_inputs(inputs, episodes, normaliser, is_final=False),
            final_observations=_stream_inputs(inputs, episodes, normaliser, is_final=True)
            if has_final_observations
            else None,
            states=_stream_inputs(normalised_inputs, episodes, None, is_final=False),
            final_states=_stream_inputs(normalised_inputs, episodes, None, is_final=True)
            if has_final_observations
            else None,
            actions=recorded_actions.reshape(policy_actions.shape),
            scalars=_copy_scalars(episodes, evaluation.attachment.reproduces_actions)
            | {name: rows for name, rows in outputs.items() if rows.ndim == 1}
            | _build_action_columns(policy_actions, action_spec),
            vectors={name: rows for name, rows in outputs.items() if rows.ndim > 1},
            terminated=np.array([info.terminated for info in infos]),
            truncated=np.array([info.truncated for info in infos]),
            names=[*map(_get_episode_name, infos)],
            seeds=[info.seed for info in infos],
        )


def _get_episode_name(info: EpisodeInfo) -> str:
    """Keep the imported episode's title, since its index changes if an earlier episode was deleted."""
    return info.name if info.seed is not None else info.title.removeprefix("episode ")


def _stream_inputs(
    inputs: Sequence[NetworkInput], episodes: Sequence[Episode], normaliser: Normaliser | None, is_final: bool
) -> dict[str, RowStream]:
    row_count = len(episodes) if is_final else sum(map(len, episodes))

    def create_stream(item: NetworkInput) -> RowStream:
        key = item.part.key
        part_normaliser = normaliser and normaliser.select_part(key)

        def read_blocks() -> Iterator[Array]:
            for block in iter_blocks(episodes, get_block_step_count([item]), is_final):
                states = read_inputs([item], block)
                yield (part_normaliser(states) if part_normaliser else states)[key]

        return RowStream((row_count, *item.part.shape), next(read_blocks()).dtype, read_blocks)

    return {item.part.key: create_stream(item) for item in inputs}


def _copy_scalars(episodes: Sequence[Episode], reproduces_actions: bool) -> dict[str, Array]:
    """Copy the imported columns, and rename those that would be read as results of the attached policy."""
    columns: list[Mapping[str, Array]] = [episode.scalars for episode in episodes]
    scalars = {}
    for name in dict.fromkeys(name for episode_columns in columns for name in episode_columns):
        is_result = name == "reward" or name in SUCCESS_SIGNALS or find_convention(name) is not None
        is_renamed = name in (VALUE, ENTROPY) or (is_result and not reproduces_actions)
        scalars[RECORDED_PREFIX + name.removeprefix(INFO_PREFIX) if is_renamed else name] = np.concatenate(
            [
                episode_columns[name] if name in episode_columns else np.full(len(episode), np.nan)
                for episode, episode_columns in zip(episodes, columns, strict=True)
            ]
        )
    return scalars


def _build_action_columns(actions: Array, spec: ActionSpec) -> dict[str, Array]:
    if spec.kind == "discrete":
        return {POLICY_ACTION: actions.astype(np.float32)}
    if len(spec.names) > MAX_FEATURE_COLUMNS:
        return {}
    names = (f"{POLICY_ACTION}_{name.removeprefix('action ')}" for name in spec.names)
    return dict(zip(names, np.ascontiguousarray(actions.T, np.float32), strict=True))
