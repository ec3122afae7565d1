"""A stored diagnosis, joined with the findings that need no experiment."""

from rlvisitor.analysis.diagnosis.experiments.result import Diagnosis
from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.app.workflows.diagnostics.causes import list_diagnoses
from rlvisitor.app.workflows.diagnostics.findings import get_findings
from rlvisitor.cache.store import Store


class DiagnosisReport(Diagnosis):
    """A diagnosis with all findings on its agent."""

    findings: tuple[Finding, ...]
    """Those with a `cause`, then those of the recorded episodes, each by decreasing severity."""

    def __repr__(self) -> str:
        causes = ", ".join(
            f"{finding.kind} ({finding.cause.name})" for finding in self.findings if finding.cause
        )
        return f"<DiagnosisReport {self.agent}: {causes or 'no cause found'}>"


def build_diagnosis_report(store: Store, diagnosis: Diagnosis) -> DiagnosisReport:
    """Add the findings of the agent's recorded episodes, in the condition of `diagnosis`."""
    environment = store.load_catalog().get_agent_environment(diagnosis.agent)
    recorded_findings = (
        finding
        for finding in get_findings(store, environment, condition_name=diagnosis.condition)
        if finding.agent == diagnosis.agent and not finding.cause
    )
    return DiagnosisReport(**dict(diagnosis), findings=(*diagnosis.causes, *recorded_findings))


def load_diagnosis_report(store: Store, agent_id: str) -> DiagnosisReport | None:
    """Return the report of the agent's latest diagnosis, or None if it has none."""
    diagnoses = list_diagnoses(store, store.load_catalog().get_agent_environment(agent_id))
    return next((build_diagnosis_report(store, item) for item in diagnoses if item.agent == agent_id), None)
