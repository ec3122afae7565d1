"""The selection of a stress test's sweeps, with the fit checks that precede any episode."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from rlvisitor.analysis.agents.loaders import can_create_env, get_policy_remedy, has_policy
from rlvisitor.analysis.core.attachment import NO_SIMULATOR_REASON
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.conditions import Condition, normalise_env_args
from rlvisitor.analysis.core.errors import VisitorError, format_error, wrap_load_errors
from rlvisitor.analysis.core.held_objects import PERMANENT_ENV_REMEDY
from rlvisitor.analysis.diagnosis.stress_sweep import Sweep
from rlvisitor.analysis.envs.perturbations.registry import PERTURBATIONS
from rlvisitor.app.runtime.process_pool import PersistentWorker, WorkerDiedError
from rlvisitor.app.runtime.watchdog import call_with_watchdog
from rlvisitor.app.workflows.common.simulators import create_simulator
from rlvisitor.app.workflows.recording.env_arguments import validate_env_args, validate_spaces
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.stress.options import StressOptions
from rlvisitor.app.workflows.stress.wrapper_source import compute_source_digest, validate_source_digest
from rlvisitor.cache.repositories.stress_tests import SweepRecord, SweepRepository
from rlvisitor.cache.store import Store


def get_stress_test_error(agent: AgentEntry) -> str | None:
    """Return why `agent` cannot be stress-tested and what would allow it, or None if it can."""
    if agent.spec.attachment:
        return f"{agent.title} cannot be played. {NO_SIMULATOR_REASON}"
    if agent.spec.is_imported:
        return f"{agent.title} is imported data, without a policy to run. Record its checkpoint instead."
    if not has_policy(agent.spec):
        remedy = get_policy_remedy(agent.spec)
        return f"The workspace has the episodes of {agent.title}, but not its policy.{remedy}"
    if not can_create_env(agent.spec):
        return (
            f"The environment of {agent.title} was a Python object, which the workspace cannot rebuild. "
            f"{PERMANENT_ENV_REMEDY}"
        )
    return None


def plan_sweeps(
    store: Store, agent: AgentEntry, options: StressOptions, worker: PersistentWorker, trust: bool
) -> list[SweepRecord]:
    """Return a record for each sweep. One of the default sweeps that does not fit has a `fit_error`.

    Raises:
        VisitorError: If the agent cannot be run, a sweep that `options` names does not fit, or a custom
            wrapper has changed since its stored episodes.
    """
    if message := get_stress_test_error(agent):
        raise VisitorError(message)
    greedy = RecordOptions(greedy=options.greedy).get_stored_greedy(agent.spec)
    env_args = agent.spec.env.arguments | options.env_args
    base_condition = Condition(greedy, None, env_args)
    records = [
        SweepRecord(
            agent=agent.id,
            sweep=sweep,
            greedy=greedy,
            env_args=env_args,
            episodes=options.episode_count,
            source_digest=compute_source_digest(sweep.name) if sweep.is_custom and trust else None,
        )
        for sweep in options.list_sweeps()
    ]
    # A repeated test needs no checks, which would start a worker. A named sweep must still be rejected.
    stored_records = SweepRepository(store).list_records(agent.id)
    for record in records:
        validate_source_digest(agent, record, stored_records)
    finished_records = [
        stored_record
        for record in records
        if (stored_record := _find_finished_record(agent, record, stored_records))
        and not (options.sweeps and stored_record.fit_error)
        and (trust or not record.sweep.is_custom)
    ]
    if len(finished_records) == len(records):
        return finished_records
    try:
        call_with_watchdog(worker, options.timeout, _validate_simulator, store, agent.id, env_args, trust)
        has_simulator = True
    except WorkerDiedError as error:
        raise VisitorError(
            f"The simulator of {agent.title} crashed or hung without a perturbation."
        ) from error
    except VisitorError:
        # With a cluster, this machine may lack the simulator.
        if not options.scheduler:
            raise
        has_simulator = False

    def get_fit_error(sweep: Sweep) -> str | None:
        if sweep.is_custom and not trust:
            return (
                "a custom wrapper runs code, which needs --trust on the command line (in Python, trust=True)"
            )
        kind = PERTURBATIONS.get(sweep.name)
        if kind and not kind.inspects_simulator:
            return kind.get_fit_error(agent.spec)
        if not has_simulator:
            return None if options.sweeps else "this machine lacks the simulator to check it on"
        # A crash or a hang is the result of a strength, which its first episode reports.
        with suppress(WorkerDiedError):
            arguments = store, agent.id, sweep, base_condition, trust
            return call_with_watchdog(worker, options.timeout, find_simulator_fit_error, *arguments)
        return None

    checked_records = []
    for record in records:
        if (fit_error := get_fit_error(record.sweep)) and options.sweeps:
            raise VisitorError(f"{record.sweep.name} does not fit {agent.title}: {fit_error.rstrip('.')}.")
        checked_records.append(record.model_copy(update={"fit_error": fit_error}))
    return checked_records


def _find_finished_record(
    agent: AgentEntry, record: SweepRecord, stored_records: Sequence[SweepRecord]
) -> SweepRecord | None:
    """Return the stored copy of `record` if it does not fit, or if `agent` has all of its episodes."""
    for stored_record in stored_records:
        if stored_record.model_copy(update={"fit_error": None}) == record:
            conditions = record.sweep.list_conditions(record.base_condition)
            groups = [agent.find_group(condition.name) for condition in conditions]
            seeds = set(range(record.episodes))
            is_complete = all(group and seeds <= {info.seed for info in group.episodes} for group in groups)
            return stored_record if stored_record.fit_error or is_complete else None
    return None


def _validate_simulator(
    store: Store, agent_id: str, env_args: Mapping[str, Any], trust: bool, send_heartbeat: Callable[[], None]
) -> None:
    spec = store.read_agent_spec(agent_id)
    if normalise_env_args(spec, env_args) is not None:
        send_heartbeat()
        validate_env_args(store, agent_id, env_args, trust)
        return
    with (
        wrap_load_errors(f"the environment of {spec.title}"),
        create_simulator(store, agent_id, trust=trust, enable_rendering=spec.has_image_observations),
    ):
        pass


def find_simulator_fit_error(
    store: Store,
    agent_id: str,
    sweep: Sweep,
    base_condition: Condition,
    trust: bool,
    send_heartbeat: Callable[[], None],
) -> str | None:
    """Return why no strength's simulator can be created, or which strength changes the agent's spaces."""
    spec, errors = store.read_agent_spec(agent_id), []
    conditions = [sweep.get_condition(base_condition, strength) for strength in sweep.strengths]
    conditions = [condition for condition in conditions if condition != base_condition]
    # A built-in perturbation fits at every strength or at none.
    conditions = conditions[:1] if sweep.is_builtin else conditions
    for condition in conditions:
        send_heartbeat()
        try:
            simulator_context = create_simulator(
                store,
                agent_id,
                trust=trust,
                enable_rendering=spec.has_image_observations,
                env_args=condition.env_args,
                perturbation=condition.perturbation,
            )
        except (Exception, SystemExit) as error:
            errors.append(format_error(error))
            continue
        with simulator_context as simulator:
            try:
                validate_spaces(spec, simulator, "it")
            except VisitorError as error:
                return str(error)
    return errors[0] if errors and len(errors) == len(conditions) else None
