"""The recorded metrics that need the steps of episodes: reward terms and saved queries.

Reading the steps of 100 runs takes seconds, so the values are cached in `derived/`, in one file for each run.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from rlvisitor.analysis.annotation.label_frequency import compute_frequencies
from rlvisitor.analysis.annotation.label_masks import build_span_mask, parse_saved_query
from rlvisitor.analysis.core.catalog import AgentEntry, Environment
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.labels import Label
from rlvisitor.analysis.core.query.columns import list_query_columns
from rlvisitor.analysis.core.query.evaluation import evaluate_query
from rlvisitor.analysis.core.query.names import validate_columns
from rlvisitor.analysis.core.query.syntax import QueryError
from rlvisitor.analysis.core.steps import EpisodeSteps, StepTable
from rlvisitor.analysis.outcomes.reward_term_totals import compute_term_totals, list_agents_with_terms
from rlvisitor.cache.derived.directory import DerivedDirectory
from rlvisitor.cache.derived.step_table import read_step_table
from rlvisitor.cache.episodes.columns import compute_step_columns
from rlvisitor.cache.io.ids import make_id
from rlvisitor.cache.repositories.labels import LabelRepository
from rlvisitor.cache.store import Store

CACHE_DIRECTORY = "run-metrics-v1"
SAMPLED_EPISODE_COUNT = 24

Values = dict[str, dict[str, float]]
"""By the name of a term or a label, the value of each agent by id."""


class _CachedValues(FrozenModel):
    inputs_digest: str
    values: Values


def list_saved_queries(store: Store, environment: Environment) -> list[Label]:
    """Return the labels that have a query for `environment`."""
    return [label for label in LabelRepository(store).load_labels() if environment.key in label.query]


def list_reward_terms(store: Store, environment: Environment) -> list[str]:
    """Return the reward terms in `SAMPLED_EPISODE_COUNT` episodes for each configuration of the simulator."""
    agents_by_config: dict[str, list[AgentEntry]] = defaultdict(list)
    config_by_run: dict[str, str] = {}
    for agent in environment.agents:
        if (spec := agent.spec).run not in config_by_run:
            config_by_run[spec.run] = spec.env.model_dump_json() if spec.replayable else spec.run
        agents_by_config[config_by_run[spec.run]].append(agent)
    sample: list[EpisodeSteps] = []
    for agents in agents_by_config.values():
        episodes = [(info, agent) for agent in agents for info in agent.episodes]
        sample_size = min(len(episodes), max(2, SAMPLED_EPISODE_COUNT // len(agents_by_config)))
        for index in np.linspace(0, len(episodes) - 1, sample_size).round().astype(int).tolist():
            info, agent = episodes[index]
            # The catalog reports corrupt episodes.
            with suppress(VisitorError):
                columns = compute_step_columns(store.open_episode(info.id), agent.spec.action)
                sample.append(EpisodeSteps(info, agent, columns))
    decompositions = StepTable(sample).reward_decompositions.values()
    return [*dict.fromkeys(name for decomposition in decompositions for name in decomposition.weights)]


def compute_reward_terms(store: Store, run_agents: Sequence[AgentEntry], condition_name: str) -> Values:
    """Return each term's mean sum over an episode, for all checkpoints `run_agents` of one run."""

    def compute_values(table: StepTable) -> Values:
        agents = [agent for agent in list_agents_with_terms(table) if agent.find_group(condition_name)]
        values: Values = {}
        for checkpoint in compute_term_totals(table, agents, condition_name).checkpoints:
            for name, value in checkpoint.terms.items():
                values.setdefault(name, {})[checkpoint.agent] = value
        return values

    return _load_values(store, run_agents, ("terms", condition_name), "", compute_values)


def compute_query_frequencies(
    store: Store,
    environment: Environment,
    run_agents: Sequence[AgentEntry],
    label: Label,
    condition_name: str,
) -> dict[str, float]:
    """Return the fraction of each agent's steps that have `label`, or nothing if its query does not fit."""
    expression = label.query[environment.key]

    def compute_values(table: StepTable) -> Values:
        try:
            validate_columns(query := parse_saved_query(expression), list_query_columns(table))
            query_mask = evaluate_query(table, query, allow_unknown_names=True)
        except QueryError:
            return {}
        frequencies = compute_frequencies(table, build_span_mask(table, label.steps, query_mask))
        return {
            label.name: {
                frequency.agent.id: frequency.step_fraction
                for frequency in frequencies
                if frequency.condition.name == condition_name
            }
        }

    # A query can read outcomes, which also depend on other runs and on the definition of success.
    outcomes = [[*agent.judgement_by_episode.values()] for agent in run_agents]
    inputs = repr((expression, label.steps, outcomes if "outcome" in expression else None))
    values = _load_values(store, run_agents, ("query", label.name, condition_name), inputs, compute_values)
    return values.get(label.name, {})


def _load_values(
    store: Store,
    run_agents: Sequence[AgentEntry],
    key: tuple[str, ...],
    inputs: str,
    compute_values: Callable[[StepTable], Values],
) -> Values:
    """Return the values that are cached under `key`, unless `inputs` or the run's episodes have changed."""
    directory = DerivedDirectory(store, CACHE_DIRECTORY)
    # A file whose name starts with an agent's id is deleted with that agent.
    file_name = f"{run_agents[0].id}-{make_id('', repr(key).encode())}.json"
    versions = [
        (agent.spec.run, [(info.id, mtimes.get(info.id, (None, 0))[1]) for info in agent.episodes])
        for agent in run_agents
        for mtimes in [store.episode_index.get_mtimes(agent.id)]
    ]
    digest = make_id("", repr((key, inputs, versions)).encode())
    if (record := directory.read_record(file_name, _CachedValues)) and record.inputs_digest == digest:
        return record.values
    load_errors: list[str] = []
    table = read_step_table(store, run_agents, load_errors=load_errors)
    values = compute_values(table) if table.episodes else {}
    if not load_errors:
        # The values must still load if the cache cannot be written.
        with suppress(OSError):
            directory.write_record(file_name, _CachedValues(inputs_digest=digest, values=values))
    return values
