"""Invalidation of cached findings."""

from rlvisitor.analysis.core.run_log import LoggedReturn
from rlvisitor.app.workflows.diagnostics import findings
from rlvisitor.app.workflows.diagnostics.success import set_success_definition
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import record_agent_in_process
from tests.support.stored_agents import add_stump


def test_findings_are_recomputed_after_agent_is_deleted_and_recorded_again(workspace):
    """An agent's id covers only a part of its spec, so the same id can return with other logs."""
    store, agent_id = workspace.store, add_stump(workspace)
    spec, files = store.read_agent_spec(agent_id), store.read_agent_files(agent_id)
    wrong_log = LoggedReturn(source="a log", low=500, high=500, deviation=1, episodes=50, may_be_beaten=False)
    has_gap_finding = []
    for logged in (wrong_log, None):
        workspace.delete(agent_id)
        assert store.add_agent(spec.model_copy(update={"logged": logged}), files) == agent_id
        record_agent_in_process(store, agent_id, RecordOptions(episodes=5, frames=False), trust=False)
        has_gap_finding.append(any(finding.kind == "below-logs" for finding in workspace.findings()))
    assert has_gap_finding == [True, False]


def test_findings_follow_success_definition(workspace):
    workspace.record(lambda state: 1, "MountainCar-v0", episodes=1, frames=False)
    assert workspace.findings()
    set_success_definition(workspace.store, workspace.store.load_catalog().get_environment(), "t == 199")
    assert workspace.findings() == []


def test_findings_of_earlier_method_version_are_recomputed(workspace, monkeypatch):
    workspace.record(lambda state: 1, "MountainCar-v0", episodes=1, frames=False)
    with monkeypatch.context() as patch:
        patch.setattr(findings, "METHOD_VERSION", 3)
        with monkeypatch.context() as check_patch:
            check_patch.setattr(findings, "run_checks", lambda *_: [])
            assert workspace.findings() == []
        assert workspace.findings() == [], "served from the cache"
    assert [finding.kind for finding in workspace.findings()] == ["failure", "stall", "collapsed"]
