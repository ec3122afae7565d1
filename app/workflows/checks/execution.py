"""A run of checks: validation, the paths' checkpoints, the missing episodes, and the verdicts."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from rlvisitor.analysis.agents.sb3.hub import HUB_PREFIX
from rlvisitor.analysis.checks.check_file import CheckFile, CheckFileError, parse_check_file
from rlvisitor.analysis.checks.spec import CheckSpec
from rlvisitor.analysis.checks.verdict import CheckReport
from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.app.runtime.process_pool import PersistentWorker, get_worker_count
from rlvisitor.app.workflows.checks.evaluation import evaluate_target
from rlvisitor.app.workflows.checks.options import CheckOptions
from rlvisitor.app.workflows.checks.planning import PathAgents, Planner, Target
from rlvisitor.app.workflows.checks.queries import QueryResolver
from rlvisitor.app.workflows.checks.recording import Recorder
from rlvisitor.app.workflows.diagnose.execution import MAX_SLOTS, WorkerExecutor
from rlvisitor.app.workflows.recording.agent_rollback import roll_back_agents_on_failure
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions, add_checkpoints, collect_checkpoints
from rlvisitor.app.workflows.recording.stored_agents import save_all_custom_objects
from rlvisitor.cache.repositories.checks import CheckRepository, read_check_text
from rlvisitor.cache.store import Store


def load_check_file(store: Store, path: Path | None) -> tuple[CheckFile, list[str]]:
    """Return the check file at `path`, or else the workspace's, and its `paths` resolved from its directory.

    Raises:
        VisitorError: If it cannot be read, has a mistake, or has no checks.
    """
    if path is None:
        path = CheckRepository(store).path
        if not path.exists():
            raise VisitorError(
                f"{store.root} has no checks. Name a TOML file, or add one with `rlvisitor add-check`."
            )
    try:
        text = read_check_text(path.expanduser(), str(path))
    except OSError:
        with wrap_load_errors(path):
            raise
    file = parse_check_file(text, str(path))
    if not file.checks:
        raise file.create_setting_error("check", "The file has no checks. Start each with [[check]].")
    paths = [
        item
        if item.startswith(HUB_PREFIX)
        else str((path.expanduser().parent / Path(item).expanduser()).resolve())
        for item in file.settings.paths
    ]
    return file, paths


def run_checks(
    store: Store,
    file: CheckFile,
    options: CheckOptions,
    paths: Sequence[str | Path] = (),
    load_options: LoadOptions | None = None,
    progress: Progress = ignore_progress,
    trust: bool = False,
) -> CheckReport:
    """Record the episodes that the checks of `file` lack, and evaluate them.

    Args:
        paths: Runs to add to the workspace, which are then the only ones that are checked by default.

    Raises:
        CheckFileError: For a mistake in `file`, before anything is recorded.
        VisitorError: If a path does not load, or the workspace cannot be written.
    """
    checks = [*map(file.get_check, dict.fromkeys(options.names))] or file.checks
    resolver = QueryResolver(store, file)
    for check in checks:
        resolver.validate_syntax(check)
        validate_trust(file, check, trust)
    with ExitStack() as stack:
        added_ids = stack.enter_context(roll_back_agents_on_failure(store))
        # A worker starts its process at its first call.
        workers = [
            stack.enter_context(closing(PersistentWorker()))
            for _ in range(get_worker_count(options.workers, MAX_SLOTS))
        ]
        path_agents = _add_paths(
            store, paths, load_options or LoadOptions(), workers, added_ids, progress, trust
        )
        catalog = store.load_catalog()
        planner = Planner(store, catalog, catalog, file, options, path_agents)
        recorder = Recorder(store, workers, options, progress, trust)
        targets = _validate_targets(planner, checks, resolver, recorder)
        # New seeds of one check can become part of another's sample, which its earlier checkpoints then lack.
        while recorder.record_samples(sample for target in targets for sample in target.unrecorded_samples):
            targets = _plan_targets(replace(planner, catalog=store.load_catalog()), checks)
    return CheckReport(
        checks=tuple(
            evaluate_target(store, target, resolver.resolve_query(target), recorder.simulator_errors)
            for target in targets
        )
    )


def validate_trust(file: CheckFile, check: CheckSpec, trust: bool) -> None:
    """Raise `CheckFileError` if `check` names a custom wrapper, unless `trust`."""
    if (sweep := check.sweep) and sweep.is_custom and not trust:
        message = (
            f"The wrapper {sweep.name} runs code, which needs --trust on the command line "
            "(in Python, trust=True)."
        )
        raise file.create_error(check, "perturbation", message)


def _plan_targets(planner: Planner, checks: Sequence[CheckSpec]) -> list[Target]:
    return [target for check in checks for target in planner.plan_check(check)]


def _validate_targets(
    planner: Planner, checks: Sequence[CheckSpec], resolver: QueryResolver, recorder: Recorder
) -> list[Target]:
    """Return the targets, after validating their conditions and queries.

    An agent without episodes has no known columns, so it plays one, which is deleted if a query is invalid.
    """
    store, targets = planner.store, _plan_targets(planner, checks)
    recorder.validate_conditions(planner.file, targets)
    probes = {
        target.sample.agent.id: target.sample
        for target in targets
        if target.check.query and target.sample.can_record and not target.sample.agent.episodes
    }
    if recorder.record_samples(probes.values(), max_seed_count=1):
        targets = _plan_targets(replace(planner, catalog=store.load_catalog()), checks)
    try:
        for target in targets:
            resolver.resolve_query(target)
    except CheckFileError:
        samples = (target.sample for target in targets if target.sample.agent.id in probes)
        for episode_id in {info.id for sample in samples for info in sample.episodes[:1]}:
            store.delete_episode(episode_id)
        raise
    return targets


def _add_paths(
    store: Store,
    paths: Sequence[str | Path],
    load_options: LoadOptions,
    workers: Sequence[PersistentWorker],
    added_ids: list[str],
    progress: Progress,
    trust: bool,
) -> PathAgents:
    """Add the checkpoints under `paths`, in the processes that later play their episodes."""
    if not paths:
        return {}
    progress("Reading checkpoints", 0.0)
    checkpoints = collect_checkpoints(paths, load_options)
    pool = WorkerExecutor(workers)
    try:
        path_agents = dict(add_checkpoints(store, checkpoints, load_options.name, pool, progress, trust))
        added_ids += path_agents
        save_all_custom_objects(store, added_ids, load_options.custom_objects, pool, trust)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return path_agents
