"""The perturbations that fit an agent, and their strengths for its task."""

from collections.abc import Callable, Sequence

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.diagnosis.experiments.perturbations.strengths import (
    StrengthSeries,
    TaskScales,
    list_strength_series,
    measure_task_scales,
)
from rlvisitor.analysis.diagnosis.experiments.trial import Trial
from rlvisitor.analysis.diagnosis.stress_sweep import create_sweep
from rlvisitor.analysis.envs.perturbations.registry import PERTURBATIONS
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.stress.planning import find_simulator_fit_error
from rlvisitor.cache.episodes.reader import Episode
from rlvisitor.cache.store import Store

MAX_SCALE_EPISODES = 5
MAX_SCALE_STEPS = 2000
FRAMES_PER_EPISODE = 20


def plan_series(
    context: ExperimentContext, random_trials: Sequence[Trial]
) -> tuple[list[StrengthSeries], dict[str, str]]:
    """Return the series of the perturbations that fit, and by name why each other one does not."""
    spec, baseline = context.agent.spec, context.baseline
    fit_errors = context.call_with_simulator(
        _find_fit_errors, context.store, baseline.agent_id, baseline.condition, context.trust
    )
    scales = _measure_scales(context, random_trials)
    has_only_features = all(part.kind == "vector" for part in spec.observation)
    return [
        series
        for name in PERTURBATIONS
        if name not in fit_errors
        for series in list_strength_series(name, scales, has_only_features)
    ], fit_errors


def _find_fit_errors(
    store: Store, agent_id: str, condition: Condition, trust: bool, send_heartbeat: Callable[[], None]
) -> dict[str, str]:
    spec = store.read_agent_spec(agent_id)
    errors = {
        name: find_simulator_fit_error(store, agent_id, create_sweep(name), condition, trust, send_heartbeat)
        if kind.inspects_simulator
        else kind.get_fit_error(spec)
        for name, kind in PERTURBATIONS.items()
    }
    return {name: error.rstrip(".") for name, error in errors.items() if error}


def _measure_scales(context: ExperimentContext, random_trials: Sequence[Trial]) -> TaskScales:
    group = context.agent.find_group(context.baseline.condition.name)
    if not group:
        return TaskScales(None, None, None)
    episodes = [context.store.open_episode(info.id) for info in group.episodes[:MAX_SCALE_EPISODES]]
    parts = episodes[0].parts
    is_continuous = np.array(
        [part.kind == "vector" for part in parts if part.kind != "image" for _ in part.feature_names], bool
    )
    random_rows = [rows for trial in random_trials for rows in (trial.early_states, trial.final_state)]
    return measure_task_scales(
        [*map(_read_features, episodes)],
        np.vstack([np.empty((0, len(is_continuous))), *random_rows])[:, is_continuous],
        [
            np.concatenate([_read_frames(item, part) for item in episodes])
            for part in parts
            if part.kind == "image"
        ],
    )


def _read_features(episode: Episode) -> Array:
    steps = np.arange(min(len(episode), MAX_SCALE_STEPS) + 1)
    columns = [
        part.to_features(episode.read_state_part(part, steps))
        for part in episode.parts
        if part.kind == "vector"
    ]
    return np.hstack([np.empty((len(steps), 0)), *columns])


def _read_frames(episode: Episode, part: ObservationPart) -> Array:
    steps = np.linspace(0, min(len(episode), MAX_SCALE_STEPS), FRAMES_PER_EPISODE).astype(int)
    frames = episode.read_state_part(part, steps)
    return frames.astype(np.float32) / (1 if frames.dtype.kind == "f" else 255)
