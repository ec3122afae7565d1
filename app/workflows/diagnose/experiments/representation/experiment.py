"""Representation collapse: dormant units, feature rank and weight norms, by layer and checkpoint."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from rlvisitor.analysis.agents.loaders import NETWORK_KINDS
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count, format_number, format_percent
from rlvisitor.analysis.diagnosis.advice import get_advice
from rlvisitor.analysis.diagnosis.experiments.chart import Chart, Marker, Series
from rlvisitor.analysis.diagnosis.experiments.representation.collapse import (
    Collapse,
    describe_symptom,
    find_collapse,
)
from rlvisitor.analysis.diagnosis.experiments.representation.layer_statistics import Layer, NetworkStatistics
from rlvisitor.analysis.diagnosis.experiments.result import Status
from rlvisitor.analysis.diagnosis.finding import MIN_UNSUCCESSFUL_FRACTION, Cause, Finding, StepRange
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.diagnose.experiments.representation.evidence import (
    Evidence,
    compare_with_checkpoints,
    compare_with_random_actions_and_logs,
)
from rlvisitor.app.workflows.diagnose.measurements.probe_states import (
    iter_probe_inputs,
    list_probe_checkpoints,
    sample_probe,
    select_diverse_rows,
    select_evenly,
)
from rlvisitor.app.workflows.diagnose.registry import create_result
from rlvisitor.cache.store import Store

if TYPE_CHECKING:
    from rlvisitor.analysis.agents.network import NetworkAgent

# The numbers of episodes, of states that are read from them, and of diverse states that are kept.
VECTOR_PROBE_SIZES = (32, 4096, 512)
IMAGE_PROBE_SIZES = (8, 256, 192)
MIN_STATE_COUNT = 64
RANDOM_EPISODE_COUNT = 3
RANDOM_STEP_CAP = 250
CHART_TITLES = {
    "dormant_fraction": "Dormant units",
    "feature_rank": "Feature rank",
    "weight_rank": "Weight rank",
    "weight_norm": "Weight norm",
}
FIELDS_BY_SYMPTOM = {
    "non-finite-weights": ("weight_norm", "dormant_fraction"),
    "weight-rank": ("weight_rank", "feature_rank"),
    "dormant-units": ("dormant_fraction", "feature_rank"),
    "feature-rank": ("feature_rank", "dormant_fraction"),
}

Networks = dict[str, NetworkStatistics]
"""By agent id, in training order."""


def run_experiment(context: ExperimentContext) -> None:
    """Measure all checkpoints on one probe set, then test whether a collapse affects the performance."""
    agent = context.agent
    if agent.spec.kind not in NETWORK_KINDS:
        raise VisitorError(f"The workspace has no neural network for {agent.title}.")
    networks = _measure_checkpoints(context)
    agent_ids = [*networks][: [*networks].index(agent.id) + 1]
    history = [networks[agent_id] for agent_id in agent_ids]
    collapses = {
        agent_id: collapse
        for index, agent_id in enumerate(agent_ids[:-1])
        if (collapse := find_collapse(history, index))
    }
    collapse, evidence = find_collapse(history), None
    if collapses and (evidence := compare_with_checkpoints(context, [*map(context.get_agent, collapses)])):
        collapse = collapses[evidence.reference_id]
    elif collapse:
        evidence = _find_absolute_evidence(context, history[-1], collapse)
    if collapse and evidence:
        finding = _create_finding(context, networks, collapse, evidence)
        _report_result(context, networks, "found", finding.sentence, collapse, finding)
    # Healthy training also loses units and rank, so a relative loss is reported only if it is untested.
    elif collapse := collapse or (None if context.seconds_left else next(reversed(collapses.values()), None)):
        sentence = f"{_describe_collapse(history[-1], collapse)}, but no effect on performance was confirmed."
        _report_result(
            context, networks, "noted" if context.seconds_left else "inconclusive", sentence, collapse
        )
    elif collapse := find_collapse(history, is_actor=False):
        sentence = f"{_describe_collapse(history[-1], collapse)}, but the action does not depend on it."
        _report_result(context, networks, "noted", sentence, collapse)
    else:
        layers = [layer for layer in history[-1].layers.values() if layer.is_hidden and layer.is_actor]
        if not layers:
            raise VisitorError("The policy has no hidden layer. Its weights are finite.")
        fraction = max(layer.statistics.dormant_fraction for layer in layers)
        rank = min(layer.statistics.feature_rank for layer in layers)
        sentence = (
            f"No layer has collapsed: among the policy's hidden layers, the highest fraction of dormant "
            f"units is {format_percent(fraction)}, and the lowest feature rank is {rank}."
        )
        _report_result(context, networks, "passed", sentence)


def measure_networks(
    store: Store, agent_ids: Sequence[str], episodes: Sequence[EpisodeInfo], trust: bool
) -> Networks:
    """Measure each agent on the same diverse states of `episodes`, in a worker. Empty if all are equal."""
    from rlvisitor.analysis.diagnosis.experiments.representation.network_statistics import (
        compute_network_statistics,
    )

    has_images = store.read_agent_spec(agent_ids[0]).has_image_observations
    _, candidate_count, state_count = IMAGE_PROBE_SIZES if has_images else VECTOR_PROBE_SIZES
    inputs = iter_probe_inputs(store, agent_ids, sample_probe(episodes, candidate_count), trust)
    networks, rows = {}, None
    for agent_id, (agent, observations) in zip(agent_ids, inputs, strict=True):
        if len(rows := select_diverse_rows(observations, state_count) if rows is None else rows) < 2:
            break
        diverse_observations = {key: part[rows] for key, part in observations.items()}
        networks[agent_id] = compute_network_statistics(cast("NetworkAgent", agent), diverse_observations)
    return networks


def _measure_checkpoints(context: ExperimentContext) -> Networks:
    """Measure the checkpoints that have the diagnosed agent's layers."""
    agent_id, has_images = context.agent.id, context.agent.spec.has_image_observations
    agent_ids = [agent.id for agent in list_probe_checkpoints(context)]
    if not has_images:
        context.record_checkpoints(agent_ids)
    episodes = [info for agent in map(context.get_agent, agent_ids) for info in agent.default_group.episodes]
    if not episodes:
        raise VisitorError(f"{context.agent.title} has no episodes.")
    episodes = select_evenly(episodes, (IMAGE_PROBE_SIZES if has_images else VECTOR_PROBE_SIZES)[0])
    networks = context.call_in_worker(measure_networks, context.store, agent_ids, episodes, context.trust)
    # Units look dormant on the few states of a policy that is stuck.
    needs_random_states = (
        not networks
        or networks[agent_id].state_count < MIN_STATE_COUNT
        or find_collapse([networks[agent_id]])
    )
    if needs_random_states and (random_episodes := _store_random_episodes(context)):
        episodes += random_episodes
        networks = context.call_in_worker(measure_networks, context.store, agent_ids, episodes, context.trust)
    if not networks:
        raise VisitorError("All stored observations are equal, so every unit is constant on them.")
    shapes = {
        key: [(name, layer.title) for name, layer in network.layers.items()]
        for key, network in networks.items()
    }
    return {key: network for key, network in networks.items() if shapes[key] == shapes[agent_id]}


def _store_random_episodes(context: ExperimentContext) -> list[EpisodeInfo]:
    if context.agent.spec.uses_action_masks or not context.seconds_left:
        return []
    variant = context.baseline.with_random_actions().with_settings(step_cap=RANDOM_STEP_CAP)
    with suppress(VisitorError):
        return [context.store_example(variant, seed) for seed in range(RANDOM_EPISODE_COUNT)]
    return []


def _find_absolute_evidence(
    context: ExperimentContext, network: NetworkStatistics, collapse: Collapse
) -> Evidence | None:
    """Return the evidence that `collapse` matters, when no earlier checkpoint is confirmed to be better."""
    statistics = network.layers[collapse.layer_name].statistics
    group = context.agent.find_group(context.baseline.condition.name)
    success_rate = group.success_rate if group else None
    is_total = not statistics.feature_rank or statistics.weight_norm is None
    # A constant action solves some tasks, and large observations saturate a network before any training.
    if (success_rate or 0) > 1 - MIN_UNSUCCESSFUL_FRACTION or (
        context.agent.spec.training_step == 0 and not is_total
    ):
        return None
    evidence = compare_with_random_actions_and_logs(context)
    if not evidence and network.has_constant_action and (is_total or success_rate is not None):
        return Evidence(f"the action is the same on all {network.state_count:,} probe states", 0.8)
    return evidence


def _describe_collapse(network: NetworkStatistics, collapse: Collapse, verb: str = "is degenerate") -> str:
    symptom = describe_symptom(collapse.symptom, network.layers[collapse.layer_name])
    return f"The layer {collapse.layer_name} {verb}: {symptom}"


def _describe_layer(layer: Layer) -> str:
    statistics = layer.statistics
    norm = "not finite" if statistics.weight_norm is None else format_number(statistics.weight_norm)
    return (
        f"{format_percent(statistics.dormant_fraction)} dormant, feature rank {statistics.feature_rank}, "
        f"weight rank {statistics.weight_rank} of {statistics.max_weight_rank}, weight norm {norm}"
    )


def _create_finding(
    context: ExperimentContext, networks: Networks, collapse: Collapse, evidence: Evidence
) -> Finding:
    agent, name = context.agent, collapse.layer_name
    network, first_agent = networks[agent.id], context.get_agent([*networks][collapse.first_index])
    layer = network.layers[name]
    verb = f"collapsed by {first_agent.spec.name}" if len(networks) > 1 else "has collapsed"
    sentences = [f"On {network.state_count:,} probe states, {layer.title} has {_describe_layer(layer)}."]
    advice = get_advice("representation", agent.spec)
    if evidence.reference_id:
        reference = context.get_agent(evidence.reference_id).spec
        reference_text = _describe_layer(networks[evidence.reference_id].layers[name])
        sentences.append(f"At {reference.name}, it had {reference_text}.")
        last_intact = context.get_agent([*networks][max(0, collapse.first_index - 1)]).spec
        if collapse.first_index and last_intact.training_step != 0:
            advice = f"Resume from {last_intact.name}. {advice}"
    group = agent.find_group(context.baseline.condition.name) or agent.default_group
    episodes = sorted(group.episodes, key=lambda info: info.total_reward or 0)
    return context.create_finding(
        "representation-collapse",
        Cause(
            name=name,
            first_checkpoint=first_agent.id,
            p_value=evidence.p_value,
            measurements={"symptom": collapse.symptom, **layer.statistics._asdict()},
        ),
        evidence.extent,
        [StepRange(info.id, 0, info.length) for info in episodes],
        sentence=f"{_describe_collapse(network, collapse, verb)}, and {evidence.clause}.",
        evidence=" ".join(filter(None, [*sentences, evidence.describe_test()])),
        advice=advice,
        other=evidence.reference_id,
    )


def _report_result(
    context: ExperimentContext,
    networks: Networks,
    status: Status,
    sentence: str,
    collapse: Collapse | None = None,
    finding: Finding | None = None,
) -> None:
    network, collapsed_name = networks[context.agent.id], collapse and collapse.layer_name
    names = [name for name, layer in network.layers.items() if layer.is_hidden or name == collapsed_name]
    details = [
        f"Measured {format_count(len(networks), 'checkpoint')} on {network.state_count:,} distinct states.",
        *(f"{name}: {_describe_layer(network.layers[name])}." for name in names),
    ]
    if status == "noted" and context.rollout_error:
        details.append(context.rollout_error)
    fields = (
        FIELDS_BY_SYMPTOM[collapse.symptom]
        if collapse and finding
        else ("dormant_fraction", "feature_rank", "weight_norm")
    )
    agents = [*map(context.get_agent, networks)]
    context.report_result(
        create_result(
            "representation",
            status,
            sentence,
            details=tuple(details),
            charts=tuple(_build_chart(agents, networks, names, field, collapse) for field in fields),
            finding=finding,
        )
    )


def _build_chart(
    agents: Sequence[AgentEntry],
    networks: Networks,
    layer_names: Sequence[str],
    field: str,
    collapse: Collapse | None,
) -> Chart:
    """Plot a field of `LayerStatistics` by checkpoint or, if there is only one, by layer."""
    title, is_fraction = CHART_TITLES[field], field == "dormant_fraction"
    values = {
        name: tuple(getattr(network.layers[name].statistics, field) for network in networks.values())
        for name in layer_names
    }
    if len(agents) == 1:
        bars = Series(name=title, x=tuple(values), y=tuple(value for (value,) in values.values()))
        return Chart(kind="bar", x_title="Layer", y_title=title, series=(bars,), is_fraction=is_fraction)
    x = tuple(agent.spec.name for agent in agents)
    return Chart(
        kind="line",
        x_title="Checkpoint",
        y_title=title,
        series=tuple(
            Series(name=name, x=x, y=y, role="bad" if collapse and name == collapse.layer_name else "neutral")
            for name, y in values.items()
        ),
        markers=(Marker(axis="x", value=x[collapse.first_index], label="Onset"),) if collapse else (),
        is_fraction=is_fraction,
    )
