"""Construction of the step table from stored episodes."""

from collections.abc import Iterable, Mapping

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.steps import EpisodeSteps, StepTable
from rlvisitor.cache.derived.step_columns import read_columns, write_columns
from rlvisitor.cache.episodes.columns import compute_step_columns
from rlvisitor.cache.episodes.index import should_rewrite_cache
from rlvisitor.cache.store import Store


def read_step_table(
    store: Store,
    agents: Iterable[AgentEntry],
    previous_table: StepTable | None = None,
    load_errors: list[str] | None = None,
) -> StepTable:
    """Build the step table of all episodes of `agents`.

    Args:
        store: The workspace.
        agents: The agents, from the catalog.
        previous_table: A table whose unchanged episodes are reused rather than read again.
        load_errors: If given, corrupt episodes are skipped and their errors are appended to it.
    """
    previous_steps = (
        {episode.info.id: episode for episode in previous_table.episodes} if previous_table else {}
    )
    return StepTable(
        [steps for agent in agents for steps in _read_agent_steps(store, agent, previous_steps, load_errors)]
    )


def _read_agent_steps(
    store: Store, agent: AgentEntry, previous_steps: Mapping[str, EpisodeSteps], load_errors: list[str] | None
) -> list[EpisodeSteps]:
    mtimes = store.episode_index.get_mtimes(agent.id)
    # The index returns the same `info` object for an episode until its file changes.
    cached_columns = {
        info.id: previous.stored_columns
        for info in agent.episodes
        if (previous := previous_steps.get(info.id)) and previous.info is info
    }
    versions = {
        info.id: (info.id, index_entry[1])
        for info in agent.episodes
        if (index_entry := mtimes.get(info.id)) and index_entry[0] is info
    }
    if not cached_columns:
        saved_columns = read_columns(store, agent.id)
        cached_columns = {
            episode_id: saved_columns[version]
            for episode_id, version in versions.items()
            if version in saved_columns
        }
    episodes = []
    for info in agent.episodes:
        try:
            columns = cached_columns.get(info.id) or compute_step_columns(
                store.open_episode(info.id), agent.spec.action
            )
            episodes.append(EpisodeSteps(info, agent, columns))
        except VisitorError as error:
            if load_errors is None:
                raise
            load_errors.append(str(error))
    if should_rewrite_cache(len(episodes) - len(cached_columns), len(episodes)):
        columns_by_version = {
            versions[steps.info.id]: steps.stored_columns for steps in episodes if steps.info.id in versions
        }
        write_columns(store, agent.id, columns_by_version)
    store.episode_index.save(agent.id)
    return episodes
