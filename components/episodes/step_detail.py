"""Data of the step detail panel for a range of steps, formatted here so that the browser only renders it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.attachment import POLICY_ACTION
from rlvisitor.analysis.core.columns import ACTION_PREFIX, IMPORTANCE, OBSERVATION_PREFIX
from rlvisitor.analysis.core.episode import (
    ACTION_MASK,
    ACTION_MEAN,
    ACTION_STD,
    INFO_PREFIX,
    LIFE_LOST,
    PREFERENCES,
    PROBABILITIES,
    Q_VALUES,
)
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.reward_terms import RewardDecomposition
from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart
from rlvisitor.analysis.core.steps import EpisodeSteps, StepTable
from rlvisitor.analysis.core.success.outcome import SOURCE_DESCRIPTIONS
from rlvisitor.components.common.bar_charts import (
    MAX_BARS,
    Chart,
    build_bar_chart,
    build_signed_chart,
    format_bar_values,
    format_feature_labels,
)
from rlvisitor.components.common.colours import GREY, OUTCOME_COLOURS
from rlvisitor.components.episodes.captions import build_displayed_conditions
from rlvisitor.components.episodes.reward_terms import REMAINDER

HIDDEN_METRICS = ("t", "value_error", "future_reward", IMPORTANCE, LIFE_LOST)
TERM_SCALE_QUANTILE = 0.95


def build_step_metrics(table: StepTable, episode: EpisodeSteps, steps: Array) -> dict[str, Any]:
    """Return the formatted values at `steps` of the columns that no chart shows, and each step's event."""
    decomposition = table.reward_decompositions.get(episode.info.id)
    hidden_keys = {
        *HIDDEN_METRICS,
        *(INFO_PREFIX + name for name in (decomposition.weights if decomposition else ())),
    }
    values = {
        column: episode.get_column(key)
        for key, column in table.numeric_columns.items()
        if key not in hidden_keys
        and not key.startswith((OBSERVATION_PREFIX, ACTION_PREFIX, f"{POLICY_ACTION}_"))
    }
    values = {
        column: column_values[steps].tolist()
        for column, column_values in values.items()
        if not np.isnan(column_values).all()
    }
    events = np.where(episode.get_column(LIFE_LOST)[steps] == 1, "life lost", "").astype(object)
    events[steps == episode.info.length - 1] = episode.info.end_reason
    return {
        "labels": [[column.key, column.label, column.help] for column in values],
        "rows": [[format_number(value) for value in row] for row in zip(*values.values(), strict=True)],
        "events": events.tolist(),
    }


def build_episode_tags(table: StepTable, episode: EpisodeSteps) -> list[dict[str, str]]:
    """Return the "text", "tooltip" and "colour" of a known outcome, and of one of several conditions."""
    tags = []
    outcome, source = episode.judgement
    if outcome != "unknown":
        tooltip = f"The episode's outcome, from {SOURCE_DESCRIPTIONS[source]}"
        tags.append({"text": outcome, "tooltip": tooltip, "colour": OUTCOME_COLOURS[outcome]})
    if title := build_displayed_conditions(table).get(episode.condition.name):
        tags.append({"text": title, "tooltip": f"Condition: {episode.condition.name}", "colour": GREY})
    return tags


def build_reward_terms_chart(
    episode: EpisodeSteps, decomposition: RewardDecomposition | None, steps: Array
) -> Chart | None:
    """Chart the reward terms at `steps` on one scale, with any remainder. None if there are no terms."""
    if decomposition is None:
        return None
    columns = decomposition.compute_contributions(episode)
    if not decomposition.is_exact and "reward" in episode.stored_columns:
        columns[REMAINDER] = decomposition.compute_remainder(episode)
    values = np.column_stack([*columns.values()])
    # One terminal reward must not shrink the bars of all other steps.
    step_magnitudes = np.abs(values).max(axis=1, keepdims=True)
    scales = np.maximum(step_magnitudes[steps], np.quantile(step_magnitudes, TERM_SCALE_QUANTILE))
    note = "Weighted by a fit that reproduces the reward." if decomposition.is_fitted else ""
    return build_signed_chart("Reward terms", note, [*columns], values[steps], scales)


def build_action_chart(spec: ActionSpec, actions: Array, signals: Mapping[str, Array]) -> Chart | None:
    """Chart the actions with the policy's Q-values, preferences or probabilities. None without actions."""
    if spec.kind == "none":
        return None
    actions = actions.reshape(len(actions), -1)
    if spec.kind == "continuous":
        return _build_continuous_chart(spec, actions, signals)
    labels = spec.output_names
    if spec.kind == "discrete":
        is_taken = actions - spec.start == np.arange(len(labels))
    elif spec.kind == "multi-binary":
        is_taken = actions == 1
    else:
        is_taken = np.hstack(
            [actions[:, [index]] == np.arange(size) for index, size in enumerate(spec.categories)]
        )
    if (scores := signals.get(Q_VALUES, signals.get(PREFERENCES))) is not None:
        title = "Q-values" if Q_VALUES in signals else "Preferences"
        low, score_range = scores.min(axis=1, keepdims=True), np.ptp(scores, axis=1, keepdims=True)
        fractions = np.divide(scores - low, score_range, out=np.ones_like(scores), where=score_range > 0)
        note = "Scaled from the step's minimum to its maximum."
        return build_bar_chart(
            "q-values", title, note, labels, 0, fractions, fractions, format_bar_values(scores), is_taken
        )
    if PROBABILITIES in signals:
        probabilities = signals[PROBABILITIES]
        texts = [
            [f"{probability:.1%}" for probability in row] for row in probabilities[:, :MAX_BARS].tolist()
        ]
        if ACTION_MASK in signals and spec.kind != "multi-binary":
            texts = np.where(signals[ACTION_MASK][:, :MAX_BARS], texts, "masked").tolist()
        return build_bar_chart(
            "probabilities", "Action probabilities", "", labels, 0, probabilities, None, texts, is_taken
        )
    texts = np.where(is_taken, "taken", "").tolist()
    return build_bar_chart(
        "taken",
        "Action",
        "This agent gives no probabilities or Q-values.",
        labels,
        0,
        is_taken,
        None,
        texts,
        is_taken,
    )


def _build_continuous_chart(spec: ActionSpec, actions: Array, signals: Mapping[str, Array]) -> Chart:
    low, high = np.array(spec.low), np.array(spec.high)
    is_bounded = np.isfinite(low) & np.isfinite(high) & (np.abs(high) < 1e30)
    low, high = np.where(is_bounded, low, -3), np.where(is_bounded, high, 3)

    def normalise(values: Array) -> Array:
        return np.asarray(np.clip((values - low) / np.where(high > low, high - low, 1), 0, 1))

    left = right = normalise(actions)
    note = "The mark is the action taken, between its bounds."
    if signals.keys() >= {ACTION_MEAN, ACTION_STD}:
        mean, std = signals[ACTION_MEAN], signals[ACTION_STD]
        left, right = normalise(mean - std), normalise(mean + std)
        note = "The mark is the action taken; the band is the mean ± one std."
    elif ACTION_MEAN in signals:
        left, right = np.sort([left, normalise(signals[ACTION_MEAN])], axis=0)
        note = "The mark is the recorded action; the band reaches the attached network's."
    labels = [
        f"{name} [{format_number(minimum)}, {format_number(maximum)}]" if has_bounds else name
        for name, minimum, maximum, has_bounds in zip(spec.names, low, high, is_bounded, strict=True)
    ]
    return build_bar_chart(
        "continuous",
        "Action",
        note,
        labels,
        left,
        right - left,
        normalise(actions),
        format_bar_values(actions),
        True,
    )


def build_observation_chart(
    observations: Observation, states: Observation, parts: tuple[ObservationPart, ...], max_magnitudes: Array
) -> Chart:
    """Chart every observation feature that is not part of an image.

    Args:
        observations: The network's inputs at each step.
        states: The same steps before normalisation and stacking.
        parts: The observation space.
        max_magnitudes: Each feature's largest absolute value in the episode.
    """
    labels = [label for part in parts if part.kind != "image" for label in format_feature_labels(part)]
    values = flatten_observation_features(observations, parts)
    texts = format_bar_values(values)
    raw_values = (
        flatten_observation_features(states, parts) if all(part.stack == 1 for part in parts) else values
    )
    note = ""
    if not np.array_equal(raw_values, values, equal_nan=True):
        note = "The network's input; in brackets, before normalisation."
        texts = [
            [f"{text} ({raw_text})" for text, raw_text in zip(*pair, strict=True)]
            for pair in zip(texts, format_bar_values(raw_values), strict=True)
        ]
    return build_signed_chart("Observation", note, labels, values, max_magnitudes, texts)


def flatten_observation_features(observations: Observation, parts: tuple[ObservationPart, ...]) -> Array:
    """Concatenate the parts that are not images, with shape (step_count, feature_count)."""
    features = [part.to_features(observations[part.key]) for part in parts if part.kind != "image"]
    return np.hstack(features).astype(np.float64)
