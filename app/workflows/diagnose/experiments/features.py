"""The observation features whose removal changes neither the actions nor the performance."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.agents.loaders import has_policy
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count, format_number, format_percent
from rlvisitor.analysis.core.perturbation import FEATURE_PREFIX
from rlvisitor.analysis.diagnosis.experiments.chart import Chart, Marker, Series
from rlvisitor.analysis.diagnosis.experiments.effects import VariantEffect
from rlvisitor.analysis.diagnosis.experiments.features.reliance import (
    compute_action_changes,
    compute_replacement_value,
)
from rlvisitor.analysis.diagnosis.experiments.result import Status
from rlvisitor.analysis.diagnosis.experiments.trial import list_feature_titles
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.diagnose.measurements.probe_states import (
    Probe,
    iter_probe_inputs,
    list_probe_checkpoints,
    read_probe_states,
    sample_probe,
    select_evenly,
)
from rlvisitor.app.workflows.diagnose.measurements.variant_comparison import VariantComparison
from rlvisitor.app.workflows.diagnose.registry import create_result
from rlvisitor.cache.store import Store

# A feature is a candidate if permuting it changes at most this fraction of the actions.
MAX_ACTION_CHANGE = 0.1
# The equivalence bound on `VariantEffect.size`.
MAX_EFFECT_SIZE = 0.1
SEED_COUNTS = (12, 24, 48)
MAX_TESTED_FEATURES = 6
# The budget of the rollouts on one worker, as a part of the diagnosis's remaining time.
BUDGET_FRACTION = 0.08
PROBE_EPISODE_COUNT = 16
MIN_STATE_COUNT, MAX_STATE_COUNT = 64, 1024
# The number of rows that the screening of one checkpoint evaluates, over all features.
VECTOR_ROW_COUNT, IMAGE_ROW_COUNT = 65_536, 2048
MAX_LISTED_FEATURES = 6
MAX_CHART_FEATURES = 24


class Feature(NamedTuple):
    """One feature, as the screening has measured it."""

    feature_index: int
    title: str
    replacement: float
    is_constant: bool
    action_change: float


def run_experiment(context: ExperimentContext) -> None:
    """Screen all features on stored states, and test the candidates for equivalence in rollouts."""
    agent = context.agent
    titles = list_feature_titles(agent.spec.observation)
    if not titles:
        raise VisitorError("The observations are images. Attribution shows which regions the policy uses.")
    if not has_policy(agent.spec):
        raise VisitorError(f"The workspace has the episodes of {agent.title}, but not its policy.")
    if not (episodes := context.list_stored_episodes(context.baseline)):
        raise VisitorError(f"{agent.title} has no episodes.")
    row_count = IMAGE_ROW_COUNT if agent.spec.has_image_observations else VECTOR_ROW_COUNT
    if len(titles) > (max_count := row_count // MIN_STATE_COUNT):
        raise VisitorError(f"The observation has {len(titles):,} features, and the limit is {max_count:,}.")
    episodes = select_evenly(episodes, PROBE_EPISODE_COUNT)
    probe = sample_probe(episodes, min(MAX_STATE_COUNT, row_count // len(titles)))
    features = context.call_in_worker(screen_features, context.store, agent.id, probe, titles, context.trust)
    candidates = sorted(
        (
            feature
            for feature in features
            if not feature.is_constant and feature.action_change <= MAX_ACTION_CHANGE
        ),
        key=lambda feature: feature.action_change,
    )
    effects = (
        {} if context.rollout_error else _measure_replacements(context, candidates[:MAX_TESTED_FEATURES])
    )
    ignored = [feature for feature, effect in effects.items() if is_equivalent(effect)]
    untested = [feature for feature in candidates if feature not in effects]
    unresolved = untested + [
        feature for feature, effect in effects.items() if feature not in ignored and not is_different(effect)
    ]
    constant = [feature for feature in features if feature.is_constant]
    onsets = _describe_onsets(context, probe, ignored)
    states_text = format_count(sum(map(len, probe.values())), "stored state")
    details = [
        f"Permuted {format_count(len(features), 'feature')} among {states_text}.",
        *(_describe_effect(feature, effect) + onsets.get(feature, "") for feature, effect in effects.items()),
    ]
    if untested:
        reason = context.rollout_error or "The budget allowed no more."
        details.append(f"Few actions depend on {_format_titles(untested)}, untested in rollouts. {reason}")
    if constant:
        details.append(f"Constant on those states, so untested: {_format_titles(constant)}.")
    status, sentence = _summarise_features(ignored, constant, unresolved)
    if ignored and not _is_above_random(effects[ignored[0]]):
        sentence = (
            f"Few actions depend on {_format_titles(ignored)}, but the agent is no better than random "
            "actions, so rollouts cannot show which features it needs."
        )
    context.report_result(
        create_result(
            "features",
            status,
            sentence,
            details=tuple(details),
            charts=_build_charts(features),
        )
    )


def is_equivalent(effect: VariantEffect) -> bool:
    """Return whether the confidence interval of the effect's size lies within ±`MAX_EFFECT_SIZE`."""
    return not effect.error and abs(effect.size) + effect.size_margin <= MAX_EFFECT_SIZE


def is_different(effect: VariantEffect) -> bool:
    """Return whether the effect exceeds `MAX_EFFECT_SIZE`, and its confidence interval excludes 0."""
    return not effect.error and abs(effect.size) > max(MAX_EFFECT_SIZE, effect.size_margin)


def _is_above_random(effect: VariantEffect) -> bool:
    return effect.random_return is None or bool(effect.baseline_sample.returns.mean() > effect.random_return)


def screen_features(
    store: Store, agent_id: str, probe: Probe, titles: Sequence[str], trust: bool
) -> list[Feature]:
    """Measure every feature on the states of `probe`, in a worker."""
    states, parts = read_probe_states(store, probe), store.read_agent_spec(agent_id).observation
    columns = np.hstack(
        [part.to_features(states[part.key]) for part in parts if part.kind != "image"], dtype=np.float64
    ).T
    [changes] = measure_action_changes(store, [agent_id], probe, range(len(titles)), trust)
    return [
        Feature(index, title, compute_replacement_value(column), len(np.unique(column)) == 1, change)
        for index, (title, column, change) in enumerate(zip(titles, columns, changes, strict=True))
    ]


def measure_action_changes(
    store: Store, agent_ids: Sequence[str], probe: Probe, feature_indices: Sequence[int], trust: bool
) -> list[list[float]]:
    """Return `compute_action_changes` for each agent, in a worker."""
    spec = store.read_agent_spec(agent_ids[-1])
    return [
        compute_action_changes(agent, spec, observations, feature_indices)
        for agent, observations in iter_probe_inputs(store, agent_ids, probe, trust)
    ]


def _measure_replacements(
    context: ExperimentContext, features: Sequence[Feature]
) -> dict[Feature, VariantEffect]:
    """Play each feature's replacement on more seeds, until its effect is clear or the budget is used."""
    if not features:
        return {}
    comparison = VariantComparison(context, seconds=BUDGET_FRACTION * context.seconds_left)
    step_cap = comparison.select_step_cap(SEED_COUNTS[0], comparison.seconds)
    effects: dict[Feature, VariantEffect] = {}
    for seed_count in SEED_COUNTS:
        for feature in features:
            effect = effects.get(feature)
            is_clear = effect and (effect.error or is_equivalent(effect) or is_different(effect))
            if is_clear or not comparison.seconds_left:
                continue
            name = f"{FEATURE_PREFIX}{feature.feature_index}"
            variant = context.baseline.with_perturbation(name, feature.replacement)
            [effect] = comparison.measure_effects([variant], range(seed_count), step_cap)
            if effect.error or len(effect.sample) >= SEED_COUNTS[0]:
                effects[feature] = effect
    return effects


def _describe_onsets(
    context: ExperimentContext, probe: Probe, features: Sequence[Feature]
) -> Mapping[Feature, str]:
    """Return a sentence for each of `features` on the checkpoint from which it stays a candidate."""
    agent_ids = [agent.id for agent in list_probe_checkpoints(context)]
    agent_ids = agent_ids[: agent_ids.index(context.agent.id) + 1]
    if not features or len(agent_ids) == 1:
        return {}
    indices = [feature.feature_index for feature in features]
    changes = context.call_in_worker(
        measure_action_changes, context.store, agent_ids, probe, indices, context.trust
    )
    sentences = {}
    for feature, history in zip(features, np.transpose(changes), strict=True):
        first_index = np.flatnonzero(history[:-1] > MAX_ACTION_CHANGE).max(initial=-1) + 1
        name = context.get_agent(agent_ids[first_index]).spec.name
        sentences[feature] = f" Few actions have depended on it since {name}."
    return sentences


def _describe_effect(feature: Feature, effect: VariantEffect) -> str:
    prefix = (
        f"{feature.title}: permuting it changes {format_percent(feature.action_change)} of the actions. "
        f"Fixed at {format_number(feature.replacement)},"
    )
    if effect.error:
        return f"{prefix} the simulator fails: {effect.error}"
    verdict = (
        "equivalent" if is_equivalent(effect) else "different" if is_different(effect) else "inconclusive"
    )
    return f"{prefix} {effect.describe_change()} on {format_count(len(effect.sample), 'seed')} ({verdict})."


def _summarise_features(
    ignored: Sequence[Feature], constant: Sequence[Feature], unresolved: Sequence[Feature]
) -> tuple[Status, str]:
    if ignored:
        subject = "it" if len(ignored) == 1 else "any one of them"
        return "noted", (
            f"The policy does not need {_format_titles(ignored)}: fixing {subject} at a constant changes "
            f"the performance by less than {format_percent(MAX_EFFECT_SIZE)}."
        )
    if constant:
        verb = "is" if len(constant) == 1 else "are"
        return "noted", f"In the agent's episodes, {_format_titles(constant)} {verb} constant."
    if unresolved:
        return "inconclusive", (
            f"Few actions depend on {_format_titles(unresolved)}, but rollouts did not establish whether "
            "the performance does."
        )
    return "passed", (
        f"The policy uses every feature: removing any one changes over {format_percent(MAX_ACTION_CHANGE)} "
        "of its actions or of its performance."
    )


def _format_titles(features: Sequence[Feature]) -> str:
    titles = [feature.title for feature in features]
    if len(titles) > MAX_LISTED_FEATURES:
        titles[MAX_LISTED_FEATURES - 1 :] = [f"{len(titles) - MAX_LISTED_FEATURES + 1:,} more"]
    return " and ".join(filter(None, [", ".join(titles[:-1]), titles[-1]]))


def _build_charts(features: Sequence[Feature]) -> tuple[Chart, ...]:
    """Plot the varying features on which the fewest actions depend."""
    varying = [feature for feature in features if not feature.is_constant]
    if not (varying := sorted(varying, key=lambda feature: feature.action_change)[:MAX_CHART_FEATURES]):
        return ()
    title = "Actions changed by permuting it"
    x, y = tuple(feature.title for feature in varying), tuple(feature.action_change for feature in varying)
    chart = Chart(
        kind="bar",
        x_title="Feature",
        y_title=title,
        series=(Series(name=title, x=x, y=y),),
        markers=(Marker(axis="y", value=MAX_ACTION_CHANGE, label="Screening threshold"),),
        is_fraction=True,
    )
    return (chart,)
