"""Stored diagnoses with given results, for the tests of the code that displays them."""

import time

from rlvisitor.analysis.diagnosis.experiments.chart import Chart, Marker, Series
from rlvisitor.analysis.diagnosis.experiments.result import Diagnosis, ExperimentResult
from rlvisitor.analysis.diagnosis.finding import Cause, StepRange
from rlvisitor.cache.repositories.diagnoses import DiagnosisRepository
from tests.support.experiments import run_in_context

EXAMPLE_SEED = 99
CHART = Chart(
    kind="line",
    x_title="Checkpoint",
    y_title="Success rate",
    series=(Series(name="rate", x=("1k", "2k"), y=(0.9, 0.2), low=(0.7, 0.1), high=(1, 0.4), role="bad"),),
    markers=(Marker(axis="x", value="2k", label="first"),),
    is_fraction=True,
)


def create_result(name, status, sentence="", **fields):
    return ExperimentResult(name=name, title=name.title(), status=status, sentence=sentence, **fields)


def create_cause_result(store, agent_id, kind, cause_name, sentence="It fails."):
    """Return a result whose finding links to a new example episode of the agent."""

    def create_finding(context):
        info = context.store_example(context.baseline, EXAMPLE_SEED)
        cause = Cause(name=cause_name, first_checkpoint=agent_id)
        texts = {"sentence": sentence, "evidence": "In 9 of 10 episodes.", "advice": "Train it again."}
        return context.create_finding(kind, cause, 0, [StepRange(info.id, 0, info.length)], **texts)

    finding, _ = run_in_context(store, agent_id, create_finding)
    return create_result(kind, "found", sentence, finding=finding, charts=(CHART,))


def save_diagnosis(store, agent_id, *results, is_finished=True):
    condition_name = store.load_catalog().get_agent(agent_id).default_group.name
    diagnosis = Diagnosis(
        agent=agent_id,
        condition=condition_name,
        started_at=time.time(),
        is_finished=is_finished,
        experiments=results,
    )
    DiagnosisRepository(store).save_diagnosis(diagnosis)
    return diagnosis
