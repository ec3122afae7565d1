"""A cache of each episode's result under its environment's success definition, so listing reads no steps."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rlvisitor.analysis.core.catalog import AgentEntry, make_environment_key
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import CorruptFileError, VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.query.syntax import Query, QueryError
from rlvisitor.analysis.core.steps import EpisodeSteps
from rlvisitor.analysis.core.success.judge import DefinitionResults, OutcomeJudge
from rlvisitor.analysis.core.success_definition import evaluate_definition
from rlvisitor.cache.episodes.columns import read_selected_columns
from rlvisitor.cache.episodes.index import EpisodeIndex, should_rewrite_cache
from rlvisitor.cache.episodes.reader import Episode
from rlvisitor.cache.io.atomic import Staging, write_cache_file
from rlvisitor.cache.io.checksums import encode_record
from rlvisitor.cache.io.corruption import read_record

# Increment when the evaluation of a definition changes.
CACHE_VERSION = 1
# Bounds the memory that evaluation uses.
BATCH_STEP_COUNT = 200_000


class _AgentResults(FrozenModel):
    expression: str
    entries: dict[str, tuple[int, bool | None]]
    """By episode id, its file's mtime in nanoseconds and the result of `evaluate_definition`."""


class SuccessResultCache:
    """The results of success definitions, in memory and in one file per agent under `derived/`.

    Args:
        root: The workspace directory.
        staging: The workspace's staging directory.
        episode_index: The source of the episodes' mtimes.
        open_episode: Opens an episode by its id.
    """

    def __init__(
        self,
        root: Path,
        staging: Staging,
        episode_index: EpisodeIndex,
        open_episode: Callable[[str], Episode],
    ) -> None:
        self._directory = root / "derived" / f"success-v{CACHE_VERSION}"
        self._staging, self._episode_index, self._open_episode = staging, episode_index, open_episode
        self._results: dict[str, _AgentResults] = {}
        self._unsaved_counts: dict[str, int] = {}

    def apply_definition(
        self, agent: AgentEntry, queries: Mapping[str, Query], load_errors: list[str]
    ) -> AgentEntry:
        """Return `agent` with a judge that applies its environment's query, if `queries` has one."""
        if (query := queries.get(make_environment_key(agent.spec))) is None:
            return agent
        cached_entries = self._load_entries(agent.id, query.text)
        mtimes = {key: mtime_ns for key, (_, mtime_ns) in self._episode_index.get_mtimes(agent.id).items()}
        entries = {key: entry for key, entry in cached_entries.items() if entry[0] == mtimes.get(key)}
        if new_infos := [info for info in agent.episodes if info.id not in entries]:
            corrupt_ids: dict[str, str] = {}
            try:
                for batch in self._read_batches(agent, new_infos, query, corrupt_ids):
                    results = evaluate_definition(query, batch)
                    entries |= {key: (mtimes.get(key, 0), result) for key, result in results.items()}
            except QueryError as error:
                load_errors.append(f"The success definition does not fit {agent.title}. {error}")
            self._save_results(
                agent.id, _AgentResults(expression=query.text, entries=entries), len(new_infos)
            )
            if corrupt_ids:
                load_errors += corrupt_ids.values()
                agent = replace(
                    agent, episodes=tuple(info for info in agent.episodes if info.id not in corrupt_ids)
                )
        matches = {key: result for key, (_, result) in entries.items() if result is not None}
        judge = replace(agent.judge or OutcomeJudge(), definition=DefinitionResults(query.text, matches))
        return replace(agent, judge=judge)

    def _read_batches(
        self, agent: AgentEntry, infos: Sequence[EpisodeInfo], query: Query, corrupt_ids: dict[str, str]
    ) -> Iterator[list[EpisodeSteps]]:
        """Yield the steps of `infos`, except those of deleted episodes and of corrupt ones.

        The id and the error message of each corrupt episode are added to `corrupt_ids`.
        """
        batch: list[EpisodeSteps] = []
        step_count, keys = 0, query.columns
        for info in infos:
            try:
                episode = self._open_episode(info.id)
                # Its file may have been extended after it was listed.
                batch.append(
                    EpisodeSteps(episode.info, agent, read_selected_columns(episode, agent.spec.action, keys))
                )
            except CorruptFileError as error:
                corrupt_ids[info.id] = str(error)
            except VisitorError:
                continue
            if (step_count := step_count + info.length) >= BATCH_STEP_COUNT:
                yield batch
                batch, step_count = [], 0
        yield batch

    def _load_entries(self, agent_id: str, expression: str) -> Mapping[str, tuple[int, bool | None]]:
        results = self._results.get(agent_id)
        if results is None or results.expression != expression:
            with suppress(OSError, VisitorError):
                results = self._results[agent_id] = read_record(self._get_path(agent_id), _AgentResults)
        return results.entries if results and results.expression == expression else {}

    def _save_results(self, agent_id: str, results: _AgentResults, new_count: int) -> None:
        """Keep `results` in memory, and rewrite the file once a fixed fraction of them is unsaved."""
        self._results[agent_id] = results
        unsaved_count = self._unsaved_counts.pop(agent_id, 0) + new_count
        if not should_rewrite_cache(unsaved_count, len(results.entries), min_count=1):
            self._unsaved_counts[agent_id] = unsaved_count
        else:
            write_cache_file(self._staging, self._get_path(agent_id), encode_record(results))

    def _get_path(self, agent_id: str) -> Path:
        return self._directory / f"{agent_id}.json"
