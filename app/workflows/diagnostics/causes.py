"""The stored diagnoses and their causes, without references to deleted agents and episodes."""

from collections.abc import Iterable

from rlvisitor.analysis.core.catalog import AgentEntry, Environment
from rlvisitor.analysis.diagnosis.experiments.result import Diagnosis
from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.cache.repositories.diagnoses import DiagnosisRepository
from rlvisitor.cache.store import Store


def list_diagnoses(store: Store, environment: Environment) -> list[Diagnosis]:
    """Return the diagnoses of the agents of `environment`, the latest first."""
    repository = DiagnosisRepository(store)
    diagnoses = filter(None, (repository.read_diagnosis(agent.id) for agent in environment.agents))
    return [
        _drop_deleted_references(diagnosis, environment.agents)
        for diagnosis in sorted(diagnoses, key=lambda diagnosis: -diagnosis.started_at)
    ]


def is_diagnosis_running(store: Store, agent_id: str) -> bool:
    return agent_id in DiagnosisRepository(store).find_running_ids()


def list_causes(store: Store, environment: Environment, condition_name: str | None = None) -> list[Finding]:
    """Return the causes of all diagnoses of `environment`, by decreasing severity.

    Args:
        condition_name: Selects the causes whose diagnosis or episodes are in this condition.
    """
    causes: dict[object, Finding] = {}
    for diagnosis in list_diagnoses(store, environment):
        for finding in diagnosis.causes:
            if not condition_name or condition_name in (diagnosis.condition, finding.condition):
                # The diagnoses of two checkpoints may attribute the same cause to one of them.
                causes.setdefault(
                    (finding.agent, finding.kind, finding.cause and finding.cause.name), finding
                )
    return sorted(causes.values(), key=lambda finding: -finding.severity)


def _drop_deleted_references(diagnosis: Diagnosis, agents: Iterable[AgentEntry]) -> Diagnosis:
    agents_by_id = {agent.id: agent for agent in agents}

    def update_finding(finding: Finding) -> Finding:
        agent = agents_by_id.get(finding.agent) or agents_by_id[diagnosis.agent]
        finding = finding.map_episodes(lambda key: key if key in agent.condition_by_episode else None)
        other = finding.other if finding.other in agents_by_id.keys() - {agent.id} else ""
        return finding.model_copy(update={"agent": agent.id, "other": other})

    return diagnosis.map_findings(update_finding)
