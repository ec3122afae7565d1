"""Comparison of policies on the same states, with the scores of DISAGREEMENTS (Amitai and Amir, 2022)."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.attachment import MATCH_TOLERANCE, POLICY_MISMATCH
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.episode import PROBABILITIES, Q_VALUES, VALUE
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.analysis.core.steps import StepTable

# The name of the array in the cached policy outputs.
GREEDY_ACTION = "choice"
CACHED_SIGNALS = (PROBABILITIES, Q_VALUES, VALUE)
# Continuous actions agree if they are within this fraction of their range.
ACTION_TOLERANCE = 0.1
# An unbounded action is treated as if it ranged from -3 to 3.
UNBOUNDED_ACTION_RANGE = 6
MIN_NOTABLE_SHIFT = 0.1
MIN_PROBABILITY = 1e-30

PolicyOutputs = Mapping[str, Array]
"""A policy's `GREEDY_ACTION` and its available `CACHED_SIGNALS`, each with one row per state."""


class PolicySummary(FrozenModel):
    """One agent's policy outputs, averaged over a set of states."""

    agent: str
    run: str
    actions: dict[str, float]
    """Mean action probabilities. Without them, greedy action frequencies, or each dimension's mean."""
    value: float | None
    agreement: float
    """The fraction of states in which the greedy action agrees with that of `reference`."""
    reference: str
    """The id of the last agent of its run, or of the last agent of all if its run has no other."""
    changed: float
    """The fraction of states in which the greedy action differs from that of its run's previous agent."""
    recorded_agreement: float | None = None
    """For an attached agent, the fraction of its selected steps at which it matches the recorded action."""


def have_same_imported_data(first: AgentSpec, second: AgentSpec) -> bool:
    """Return whether both are attached to one imported agent."""
    return bool(first.attachment and second.attachment and first.attachment.data == second.attachment.data)


def get_incompatibility_error(first: AgentSpec, second: AgentSpec) -> str | None:
    """Return why two agents cannot be evaluated on each other's states, or None if they can.

    Their normalisation statistics may differ, since each agent applies its own.
    """

    def get_shapes(spec: AgentSpec) -> list[object]:
        return [(part.key, part.kind, part.unstacked_shape, part.categories) for part in spec.observation]

    def get_action_space(spec: AgentSpec) -> object:
        # The bounds of imported actions are only their extremes.
        bounds = {"low": (), "high": ()} if have_same_imported_data(first, second) else {}
        return spec.action.model_copy(update={"names": len(spec.action.names), **bounds})

    def get_inputs(spec: AgentSpec) -> object:
        return spec.attachment.inputs if spec.attachment and have_same_imported_data(first, second) else None

    def get_stack_sizes(spec: AgentSpec) -> list[int]:
        return [part.stack for part in spec.observation]

    def get_wrappers(spec: AgentSpec) -> object:
        if first.has_same_env_source(second):
            # The shapes show AtariWrapper's `screen_size`, which a config omits if it is the default.
            return [
                (
                    wrapper.path,
                    {name: value for name, value in wrapper.arguments.items() if name != "screen_size"},
                )
                for wrapper in spec.env.wrappers
            ]
        return spec.wrapper_classes or tuple(wrapper.path.rpartition(".")[2] for wrapper in spec.env.wrappers)

    def get_arguments(spec: AgentSpec) -> object:
        # The caller checks the agents of an environment object by their run or their observed states.
        return spec.env.arguments if first.has_registered_env or second.has_registered_env else None

    for first_value, second_value, reason in (
        (first.env.id, second.env.id, f"their environments differ, {first.env.id} and {second.env.id}"),
        (get_shapes(first), get_shapes(second), "their observations have different shapes"),
        (get_inputs(first), get_inputs(second), "their inputs are different parts of the data"),
        (get_action_space(first), get_action_space(second), "their action spaces differ"),
        (get_stack_sizes(first), get_stack_sizes(second), "their frame stacks differ"),
        (get_wrappers(first), get_wrappers(second), "their wrappers differ"),
        (get_arguments(first), get_arguments(second), "their environments have different arguments"),
        (first.uses_action_masks, second.uses_action_masks, "only one of them uses action masks"),
    ):
        if first_value != second_value:
            return f"{first.title} and {second.title} cannot be evaluated on the same states: {reason}."
    return None


def compute_action_distances(first: Array, second: Array, spec: ActionSpec) -> Array:
    """Return the distance between each pair of actions, from 0 to 1.

    For continuous actions it is the mean absolute difference as a fraction of the range. For others it is
    the fraction of dimensions that differ.
    """
    return np.asarray(_compute_dimension_distances(first, second, spec).mean(axis=1))


def compute_disagreement_mask(
    first: Array, second: Array, spec: ActionSpec, tolerance: float = ACTION_TOLERANCE
) -> Mask:
    """Mark the pairs of actions that differ in any dimension by more than `tolerance` of its range."""
    return np.asarray(_compute_dimension_distances(first, second, spec).max(axis=1) > tolerance)


def _compute_dimension_distances(first: Array, second: Array, spec: ActionSpec) -> Array:
    first, second = (np.reshape(actions, (len(actions), -1)) for actions in (first, second))
    if spec.kind != "continuous":
        return np.asarray(first != second)
    action_range = np.subtract(spec.high, spec.low)
    action_range = np.where((action_range > 0) & (action_range < 1e30), action_range, UNBOUNDED_ACTION_RANGE)
    return np.asarray(np.minimum(np.abs(first - second) / action_range, 1))


def compute_disagreement_scores(first: PolicyOutputs, second: PolicyOutputs, spec: ActionSpec) -> Array:
    """Score each state by Q₁(a₁) − Q₁(a₂) + Q₂(a₂) − Q₂(a₁), where aᵢ is agent i's greedy action.

    A stochastic policy's log-probabilities replace Q. If one agent has Q-values and the other probabilities,
    each term is divided by its maximum. If either has neither, or the actions are not discrete, the score is
    the action distance. It is NaN where the agents agree.
    """
    first_actions, second_actions = first[GREEDY_ACTION], second[GREEDY_ACTION]
    first_signal, second_signal = _get_score_signal(first), _get_score_signal(second)
    if spec.kind == "discrete" and first_signal and second_signal:
        rows, regrets = np.arange(len(first_actions)), []
        for outputs, signal, other_actions in (
            (first, first_signal, second_actions),
            (second, second_signal, first_actions),
        ):
            values = outputs[signal]
            if signal == PROBABILITIES:
                values = np.log(np.maximum(values, MIN_PROBABILITY))
            greedy_values = values[rows, outputs[GREEDY_ACTION] - spec.start]
            regret = greedy_values - values[rows, other_actions - spec.start]
            regrets.append(regret if first_signal == second_signal else regret / (regret.max(initial=0) or 1))
        scores = regrets[0] + regrets[1]
    else:
        scores = compute_action_distances(first_actions, second_actions, spec)
    return np.where(compute_disagreement_mask(first_actions, second_actions, spec), scores, np.nan)


def _get_score_signal(outputs: PolicyOutputs) -> str | None:
    return next((name for name in (Q_VALUES, PROBABILITIES) if name in outputs), None)


@dataclass(frozen=True)
class PolicyDiff:
    """The outputs of several policies on the states of a step table."""

    agents: Sequence[AgentEntry]
    """In training order within each run. Only the agents of one run form a timeline."""
    outputs: Sequence[PolicyOutputs]
    """One per agent, with a row for each True in `evaluated_mask`."""
    evaluated_mask: Mask
    """The rows of the step table on which the policies were evaluated."""
    table: StepTable

    @property
    def action_spec(self) -> ActionSpec:
        return self.agents[-1].spec.action

    @cached_property
    def disagreement(self) -> Array:
        """The mean action distance over all pairs of agents, per table row. NaN where not evaluated."""
        actions, agent_count = [outputs[GREEDY_ACTION] for outputs in self.outputs], len(self.agents)
        # After sorting along the agents, the sum over all pairs follows from adjacent pairs alone.
        sorted_actions = np.sort(np.reshape(actions, (agent_count, len(actions[0]), -1)), axis=0)
        total, tie_count = np.zeros(sorted_actions.shape[1]), np.zeros(sorted_actions.shape[1:])
        for index, (previous, current) in enumerate(pairwise(sorted_actions), start=1):
            if self.action_spec.kind == "continuous":
                distances = compute_action_distances(current, previous, self.action_spec)
                total += distances * index * (agent_count - index)
            else:
                tie_count = np.where(current == previous, tie_count + 1, 0)
                total += (index - tie_count).mean(axis=1)
        pair_count = agent_count * (agent_count - 1) / 2
        return self._expand_to_table(np.minimum(total / pair_count, 1), np.nan)

    @cached_property
    def first_agreeing_index(self) -> Array:
        """For each table row, the index of the first agent of a run from which all agree with its last.

        With several runs, a row refers to the run that recorded it. It is -1 where there is no such run.
        """
        recorded_runs = self.table.get_categories("run")
        runs = dict.fromkeys(agent.spec.run for agent in self.agents)
        result = np.full(np.count_nonzero(self.evaluated_mask), -1, np.int32)
        for run in runs:
            is_included = np.array([key == run or len(runs) == 1 for key in recorded_runs.keys])
            if not len(rows := np.flatnonzero(is_included[recorded_runs.codes[self.evaluated_mask]])):
                continue
            indices = [index for index, agent in enumerate(self.agents) if agent.spec.run == run]
            final_actions = self.outputs[indices[-1]][GREEDY_ACTION][rows]
            result[rows] = indices[0]
            for index, next_index in pairwise(indices):
                actions = self.outputs[index][GREEDY_ACTION][rows]
                result[rows[compute_disagreement_mask(actions, final_actions, self.action_spec)]] = next_index
        return self._expand_to_table(result, -1)

    def summarise_policies(self, selected: Mask) -> list[PolicySummary]:
        """Average each agent's outputs over the `selected` table rows. Empty if none was evaluated."""
        if not (rows := selected[self.evaluated_mask]).any():
            return []
        spec, agent_counts = self.action_spec, Counter(agent.spec.run for agent in self.agents)
        last_indices = {
            agent.spec.run: index
            for index, agent in enumerate(self.agents)
            if agent_counts[agent.spec.run] > 1
        }
        previous_actions_by_run: dict[str, Array] = {}
        summaries = []
        for agent, outputs in zip(self.agents, self.outputs, strict=True):
            actions = outputs[GREEDY_ACTION][rows]
            reference_index = last_indices.get(agent.spec.run, -1)
            final_actions = self.outputs[reference_index][GREEDY_ACTION][rows]
            previous_actions = previous_actions_by_run.get(agent.spec.run, actions)
            if PROBABILITIES in outputs:
                names, means = spec.output_names, outputs[PROBABILITIES][rows].mean(axis=0, dtype=np.float64)
            elif spec.kind == "discrete":
                counts = np.bincount(actions - spec.start, minlength=len(spec.names))
                names, means = spec.names, counts / len(actions)
            else:
                names, means = spec.names, actions.reshape(len(actions), -1).mean(axis=0, dtype=np.float64)
            summaries.append(
                PolicySummary(
                    agent=agent.id,
                    run=agent.spec.run,
                    actions=dict(zip(names, means.tolist(), strict=True)),
                    value=outputs[VALUE][rows].mean(dtype=np.float64) if VALUE in outputs else None,
                    agreement=1 - compute_disagreement_mask(actions, final_actions, spec).mean(),
                    reference=self.agents[reference_index].id,
                    changed=compute_disagreement_mask(actions, previous_actions, spec).mean(),
                    recorded_agreement=self._compute_recorded_agreement(agent, selected),
                )
            )
            previous_actions_by_run[agent.spec.run] = actions
        return summaries

    def _compute_recorded_agreement(self, agent: AgentEntry, selected: Mask) -> float | None:
        if not (agent.spec.attachment and POLICY_MISMATCH in self.table.columns):
            return None
        is_own = self.table.repeat_per_row([episode.agent.id == agent.id for episode in self.table.episodes])
        mismatches = self.table.get_values(POLICY_MISMATCH)[selected & is_own]
        return float((mismatches <= MATCH_TOLERANCE).mean()) if len(mismatches) else None

    def _expand_to_table(self, values: Array, fill_value: float) -> Array:
        column = np.full(len(self.evaluated_mask), fill_value, values.dtype)
        column[self.evaluated_mask] = values
        return column


def group_summaries_by_run(summaries: Sequence[PolicySummary]) -> list[list[PolicySummary]]:
    """Split `summaries` into timelines, one per run."""
    timelines: dict[str, list[PolicySummary]] = {}
    for summary in summaries:
        timelines.setdefault(summary.run, []).append(summary)
    return [*timelines.values()]


def describe_largest_change(
    summaries: Sequence[PolicySummary], titles: Mapping[str, str], spec: ActionSpec
) -> str:
    """Describe the largest change between consecutive agents of a run. `titles` is by agent id.

    If no run has two agents, it describes the largest difference between agents instead.
    """
    timelines = group_summaries_by_run(summaries)
    if not (pairs := [pair for timeline in timelines for pair in pairwise(timeline)]):
        return (
            f"These agents are from different runs. {_describe_largest_difference(summaries, titles, spec)}"
        )
    scope = " within a run" if len(timelines) > 1 else ""
    if shift := _find_largest_shift(pairs):
        name, before, after = shift
        change = f"{name} goes from {_format_mean(before, name, spec)} to {_format_mean(after, name, spec)}"
    else:
        before, after = max(pairs, key=lambda pair: pair[1].changed)
        if not after.changed:
            return f"All agents{scope} have the same greedy actions on these states."
        change = _describe_disagreement(after.changed, "becomes")
    return f"The largest change{scope} is from {titles[before.agent]} to {titles[after.agent]}: {change}."


def _describe_largest_difference(
    summaries: Sequence[PolicySummary], titles: Mapping[str, str], spec: ActionSpec
) -> str:
    rankings = (
        sorted(
            (summary for summary in summaries if name in summary.actions),
            key=lambda summary: -summary.actions[name],
        )
        for name in summaries[-1].actions
    )
    if shift := _find_largest_shift([(ranking[0], ranking[-1]) for ranking in rankings]):
        name, first, second = shift
        return (
            f"The largest difference is in {name}: {_format_mean(first, name, spec)} for "
            f"{titles[first.agent]}, against {_format_mean(second, name, spec)} for {titles[second.agent]}."
        )
    if (outlier := min(summaries, key=lambda summary: summary.agreement)).agreement == 1:
        return "All have the same greedy actions on these states."
    difference = _describe_disagreement(1 - outlier.agreement, "is")
    return f"Between {titles[outlier.agent]} and {titles[summaries[-1].agent]}, {difference}."


def _find_largest_shift(
    pairs: Sequence[tuple[PolicySummary, PolicySummary]],
) -> tuple[str, PolicySummary, PolicySummary] | None:
    """Return the action whose mean differs most within a pair, and that pair. None if no shift is notable."""
    shifts = (
        (abs(second.actions.get(name, mean) - mean), name, first, second)
        for first, second in pairs
        for name, mean in first.actions.items()
    )
    magnitude, name, first, second = max(shifts, key=lambda shift: shift[0])
    return (name, first, second) if magnitude >= MIN_NOTABLE_SHIFT else None


def _format_mean(summary: PolicySummary, action_name: str, spec: ActionSpec) -> str:
    return format(summary.actions[action_name], ".2g" if spec.kind == "continuous" else ".0%")


def _describe_disagreement(fraction: float, verb: str) -> str:
    return (
        f"the greedy action differs in {fraction:.1%} of the states, "
        f"though no action {verb} much more frequent"
    )
