"""The results of stress tests, computed from the stored sweeps and episodes."""

from collections.abc import Sequence

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.diagnosis.comparability import find_differences, format_differences
from rlvisitor.analysis.diagnosis.stress_curve import StressCurve, StressPoint, compute_stress_curve
from rlvisitor.analysis.envs.perturbations.registry import PERTURBATIONS
from rlvisitor.cache.repositories.stress_tests import SweepRecord, SweepRepository
from rlvisitor.cache.store import Store


class StressReport(FrozenModel):
    """The results of a stress test of one agent, or of two side by side."""

    results: tuple[StressPoint, ...]
    """One for each perturbation, agent and strength."""
    curves: tuple[StressCurve, ...]
    """One for each perturbation and agent, with its `breaking_points` and `sentence`."""
    skipped: dict[str, str]
    """Why each default perturbation that was not tested does not fit, by name."""
    notes: tuple[str, ...]


def build_report(agents: Sequence[AgentEntry], records: Sequence[SweepRecord]) -> StressReport:
    """Compute the curves of `records` from the episodes that `agents` have."""
    agents_by_id = {agent.id: agent for agent in agents}
    names = [*dict.fromkeys(record.sweep.name for record in records)]
    curves, notes = [], []
    for record in sorted(records, key=lambda record: names.index(record.sweep.name)):
        if record.fit_error:
            continue
        curve = compute_stress_curve(
            agents_by_id[record.agent], record.sweep, record.base_condition, record.episodes, record.errors
        )
        other_points = [point for point in curve.points if point.condition != curve.reference.condition]
        # The test has not reached this sweep, or its episodes were deleted. The reference's may remain.
        if not any(point.episodes or point.error for point in other_points or curve.points):
            continue
        curves.append(curve)
        if any(point.episodes < record.episodes and not point.error for point in curve.ordered_points):
            notes = ["Some strengths have fewer episodes than requested. Running the test again adds them."]
    return StressReport(
        results=tuple(point for curve in curves for point in curve.points),
        curves=tuple(curves),
        skipped={record.sweep.name: record.fit_error for record in records if record.fit_error},
        notes=(*notes, *_describe_differences(agents, curves)),
    )


def load_report(store: Store, agents: Sequence[AgentEntry]) -> StressReport:
    """Return the latest results of every sweep that was run on `agents`."""
    ranks = {name: rank for rank, name in enumerate(PERTURBATIONS)}
    records = [record for agent in agents for record in SweepRepository(store).list_records(agent.id)]
    records.sort(key=lambda record: (ranks.get(record.sweep.name, -1), record.sweep.name))
    return build_report(agents, records)


def _describe_differences(agents: Sequence[AgentEntry], curves: Sequence[StressCurve]) -> list[str]:
    """Return a note if two agents were tested in different conditions, or with different rewards."""
    references = {
        curve.agent: curve.reference.condition for curve in reversed(curves) if curve.reference.episodes
    }
    if len(references) != 2:
        return []
    differences = find_differences(*(agent.select_condition(references[agent.id]) for agent in agents))
    text = format_differences([*differences.condition, *differences.reward])
    return [f"The two agents' curves are not directly comparable: {text}."] if text else []
