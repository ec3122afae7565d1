"""Storage of what a recording learns about its runs: their paths, hyperparameters and seeds."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from rlvisitor.analysis.agents.checkpoint import SB3_FORMAT, Checkpoint
from rlvisitor.analysis.agents.config_files import list_config_files, read_config_file, read_zoo_settings
from rlvisitor.analysis.agents.sb3.archive import CheckpointArchive
from rlvisitor.analysis.agents.sb3.hyperparameters import read_zip_settings
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.hyperparameters import extract_hyperparameters
from rlvisitor.analysis.core.run_identity import RunRecord
from rlvisitor.app.workflows.recording.log_search import is_readable_path
from rlvisitor.app.workflows.recording.stored_episodes import RecordingNotice
from rlvisitor.cache.repositories.run_scalars import RunScalarRepository
from rlvisitor.cache.store import Store


def save_hyperparameters(store: Store, agent: AgentEntry, *sources: Mapping[str, object]) -> None:
    """Store the hyperparameters and the seed of the run of `agent`, whatever its format.

    Those of the earliest checkpoint are kept, since a script may anneal a setting by assigning to it.

    Args:
        sources: The settings at `agent`, which may be nested. See `extract_hyperparameters`.
    """
    (hyperparameters, seed), step = extract_hyperparameters(*sources), agent.spec.training_step

    def update(record: RunRecord) -> RunRecord:
        if not (hyperparameters or seed is not None) or (
            step is not None and record.hyperparameter_step is not None and step > record.hyperparameter_step
        ):
            return record
        fields = {"hyperparameters": hyperparameters, "hyperparameter_step": step, "seed": seed}
        return record.model_copy(update=fields)

    store.run_records.update_record(agent.spec.env.id, agent.run_key, update)


def save_logged_hyperparameters(store: Store, run_id: str) -> None:
    """Copy the hyperparameters of a run's imported event files to its record, where listings read them."""
    if settings := RunScalarRepository(store).read_hyperparameters(run_id):
        hyperparameters, seed = extract_hyperparameters(settings)
        for agent in [agent for agent in store.load_catalog().agents if agent.run_id == run_id][:1]:
            store.run_records.set_fields(
                agent.spec.env.id, agent.run_key, logged_hyperparameters=hyperparameters, logged_seed=seed
            )


def save_checkpoint_runs(
    store: Store, checkpoints: Sequence[Checkpoint], agent_ids: Sequence[str], is_named_by_path: bool
) -> None:
    """Store the path and hyperparameters of each run of `checkpoints`, which were added as `agent_ids`."""
    agents_by_id = {agent.id: agent for agent in store.load_catalog().agents}
    members_by_run: dict[tuple[str, str], list[tuple[Checkpoint, AgentEntry]]] = defaultdict(list)
    for checkpoint, agent_id in zip(checkpoints, agent_ids, strict=True):
        if agent := agents_by_id.get(agent_id):
            members_by_run[agent.spec.env.id, str(checkpoint.run)].append((checkpoint, agent))
    agents_by_run: dict[str, list[AgentEntry]] = defaultdict(list)
    for agent in agents_by_id.values():
        agents_by_run[agent.run_id].append(agent)
    for (env_id, source), members in members_by_run.items():
        # Workspace formats 1 and 2 stored the periodic, best and final zips of one run as separate runs.
        run_ids = dict.fromkeys(agent.run_id for _, agent in members)
        main_agents, *other_runs = sorted(
            (agents_by_run[run_id] for run_id in run_ids), key=len, reverse=True
        )
        adopted_ids = [agent.id for agents in other_runs for agent in agents]
        store.run_records.update_record(
            env_id, main_agents[0].run_key, partial(_update_origin, source, is_named_by_path, adopted_ids)
        )
        for agents in other_runs:
            store.run_records.remove_run(agents[0].run_id)
        checkpoint, agent = min(members, key=lambda member: member[0].training_step or 0)
        agent = replace(agent, run_identity=main_agents[0].run_identity)
        save_hyperparameters(store, agent, *_read_settings(checkpoint))


def _update_origin(
    source: str, is_named_by_path: bool, agent_ids: Sequence[str], record: RunRecord
) -> RunRecord:
    fields = {
        "source": record.source or source,
        "is_named_by_path": record.is_named_by_path or is_named_by_path,
        "adopted_agents": (*dict.fromkeys([*record.adopted_agents, *agent_ids]),),
    }
    return record.model_copy(update=fields)


def _read_settings(checkpoint: Checkpoint) -> list[Mapping[str, object]]:
    """Return the settings in a checkpoint and its run's config files, by ascending precedence."""
    zip_settings = (
        [read_zip_settings(CheckpointArchive(checkpoint.file))] if checkpoint.format == SB3_FORMAT else []
    )
    if checkpoint.config_directory:
        return [*zip_settings, read_zoo_settings(checkpoint.config_directory)]
    config_settings = []
    files = list_config_files(checkpoint.log_directory) if checkpoint.log_directory else []
    # A checkpoint outside the readable directories was chosen by the server, as a model from the Hub is.
    for file in filter(is_readable_path, files) if is_readable_path(checkpoint.file) else files:
        try:
            config_settings.append(read_config_file(file))
        except VisitorError as error:
            warnings.warn(f"{error} Its hyperparameters are ignored.", RecordingNotice, stacklevel=2)
    return [*config_settings, *zip_settings]
