"""The resolution of a path or an id to the agent that a diagnosis is about."""

from collections.abc import Sequence
from pathlib import Path

from rlvisitor.analysis.agents.loaders import LOADER_MODULES
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.progress import Progress
from rlvisitor.analysis.diagnosis.experiments.trial import Variant
from rlvisitor.app.workflows.diagnose.execution import WorkerExecutor
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions, add_checkpoints, collect_checkpoints
from rlvisitor.app.workflows.recording.log_import import import_named_logs
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import save_all_custom_objects, validate_no_overrides
from rlvisitor.app.workflows.stress.planning import get_stress_test_error
from rlvisitor.cache.store import Store

MAX_LISTED_RUNS = 5


def resolve_baseline(
    store: Store,
    source: str | Path,
    load_options: LoadOptions,
    greedy: bool | None,
    pool: WorkerExecutor,
    added_ids: list[str],
    progress: Progress,
    trust: bool,
) -> Variant:
    """Return the agent to diagnose, in its condition. For a path, add its run and select the last checkpoint.

    Args:
        added_ids: Receives the ids of the path's agents.

    Raises:
        VisitorError: If `source` does not load, or holds several runs.
    """
    agents = {agent.id: agent for agent in store.load_catalog().agents}
    if agent := agents.get(str(source)):
        validate_no_overrides(load_options, [agent.spec])
        import_named_logs(store, [agent.id], load_options.logs)
        save_all_custom_objects(store, [agent.id], load_options.custom_objects, pool, trust)
        return _get_stored_baseline(agent, load_options, greedy)
    progress("Reading checkpoints", 0.0)
    checkpoints = collect_checkpoints([source], load_options)
    _validate_single_run(source, [*dict.fromkeys(checkpoint.run for checkpoint in checkpoints)])
    pool.preload_module(LOADER_MODULES["sb3"])
    env_args_by_id = dict(add_checkpoints(store, checkpoints, load_options.name, pool, progress, trust))
    added_ids += env_args_by_id
    save_all_custom_objects(store, added_ids, load_options.custom_objects, pool, trust)
    agent = [agent for agent in store.load_catalog().agents if agent.id in env_args_by_id][-1]
    env_args = env_args_by_id[agent.id]
    condition = Condition(
        agent.spec.is_greedy_by_default if greedy is None else greedy,
        None,
        agent.spec.env.arguments if env_args is None else env_args,
    )
    return Variant(agent.id, condition)


def _get_stored_baseline(agent: AgentEntry, load_options: LoadOptions, greedy: bool | None) -> Variant:
    condition = agent.default_group.condition
    if message := get_stress_test_error(agent):
        if greedy is not None or load_options.env_args:
            raise VisitorError(f"`greedy` and `env_args` need new episodes. {message}")
        return Variant(agent.id, condition)
    greedy = RecordOptions(greedy=condition.greedy if greedy is None else greedy).get_stored_greedy(
        agent.spec
    )
    return Variant(agent.id, Condition(greedy, None, {**condition.env_args, **load_options.env_args}))


def _validate_single_run(source: str | Path, runs: Sequence[Path]) -> None:
    if len(runs) > 1:
        names = ", ".join(map(str, runs[:MAX_LISTED_RUNS])) + (", …" if len(runs) > MAX_LISTED_RUNS else "")
        raise VisitorError(
            f"{source} holds {len(runs)} runs, and a diagnosis is of one. Pass one of: {names}"
        )
