"""The rates of outcomes, kinds of failure and findings among the episodes of each run."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.columns import OBSERVATION_PREFIX, OUTCOME
from rlvisitor.analysis.core.query.tokens import format_string
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.core.steps import EpisodeSteps
from rlvisitor.analysis.diagnosis.checks import CHECKS
from rlvisitor.analysis.diagnosis.experiments.failures.endings import group_endings
from rlvisitor.analysis.diagnosis.experiments.trial import (
    Sample,
    Trial,
    Variant,
    list_feature_names,
    list_feature_titles,
    list_kept_steps,
)
from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.analysis.runs.behaviour.indicators import Indicator, RunEpisodes

# The query of a kind of failure selects this many final steps.
ENDING_STEP_COUNT = 10


def has_known_outcomes(runs: RunEpisodes) -> bool:
    """Return whether every run has a finished episode, and every finished episode has an outcome."""
    return all(
        finished and all(episode.judgement.outcome != "unknown" for episode in finished)
        for finished in _drop_unfinished(runs)
    )


def list_outcome_indicators(runs: RunEpisodes) -> list[Indicator]:
    """Return the rate of each outcome that occurs, and of each kind of failure. Outcomes must be known."""
    runs = _drop_unfinished(runs)
    episodes = [episode for run in runs for episode in run]
    indicators = []
    for outcome in ("success", "failure", "timeout"):
        if ids := {episode.info.id for episode in episodes if episode.judgement.outcome == outcome}:
            predicate = f"{OUTCOME} == {format_string(outcome)}"
            indicators.append(Indicator("outcome", outcome, outcome, _compute_rates(runs, ids), predicate))
    return indicators + _list_ending_indicators(runs, episodes)


def list_finding_indicators(runs: RunEpisodes, findings: Iterable[Finding]) -> list[Indicator]:
    """Return the rate of episodes with each finding on how an agent acts, such as dithering."""
    ids_by_kind: dict[str, set[str]] = defaultdict(set)
    for finding in findings:
        # An outlier is defined relative to the agent's own returns, so its rate compares nothing.
        if CHECKS[finding.kind].subject == "style" and finding.kind != "outlier":
            ids_by_kind[finding.kind].update(finding.steps)
    return [
        Indicator("finding", kind, CHECKS[kind].title.lower(), _compute_rates(runs, ids), "", frozenset(ids))
        for kind, ids in ids_by_kind.items()
    ]


def _list_ending_indicators(runs: RunEpisodes, episodes: list[EpisodeSteps]) -> list[Indicator]:
    is_failure = np.array([episode.judgement.outcome != "success" for episode in episodes])
    if not is_failure.any():
        return []
    title_by_key = _list_shared_features(episodes[0].agent.spec.observation, episodes)
    sample = Sample(
        Variant(episodes[0].agent.id, episodes[0].condition),
        tuple(_build_trial(episode, title_by_key) for episode in episodes),
        tuple(episode.judgement for episode in episodes),
    )
    endings = group_endings(sample, is_failure, [*title_by_key.values()])
    nouns = [ending.noun for ending in endings]
    indicators = []
    for index, ending in enumerate(endings):
        # An outcome's only kind adds nothing to its rate, unless it names a state.
        if ending.state_text or nouns.count(ending.noun) > 1:
            ids = frozenset(trial.info.id for trial in ending.trials)
            title = f"{ending.noun} with {' and '.join(ending.list_traits()) or 'no common final state'}"
            predicate = f"steps_to_end < {ENDING_STEP_COUNT}"
            indicators.append(
                Indicator("ending", str(index), title, _compute_rates(runs, ids), predicate, ids)
            )
    return indicators


def _list_shared_features(parts: tuple[ObservationPart, ...], episodes: list[EpisodeSteps]) -> dict[str, str]:
    """Return the title of each observation column that all `episodes` have, by key."""
    keys = (OBSERVATION_PREFIX + name for name in list_feature_names(parts))
    return {
        key: title
        for key, title in zip(keys, list_feature_titles(parts), strict=True)
        if all(key in episode.stored_columns for episode in episodes)
    }


def _build_trial(episode: EpisodeSteps, keys: Collection[str]) -> Trial:
    steps = list_kept_steps(episode.info.length)
    states = np.array([episode.stored_columns[key][steps] for key in keys], np.float64)
    states = states.reshape(len(keys), len(steps)).T
    return Trial(episode.info, states[:-1], states[-1], {}, {}, {}, (), is_stored=True)


def _drop_unfinished(runs: RunEpisodes) -> RunEpisodes:
    return [[episode for episode in run if episode.judgement.source != "unfinished"] for run in runs]


def _compute_rates(runs: RunEpisodes, episode_ids: Collection[str]) -> Array:
    return np.array([np.mean([episode.info.id in episode_ids for episode in run]) for run in runs])
