"""Stored causes among the findings, and their fate under deletion and merging."""

import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from rlvisitor import Workspace
from rlvisitor.app.cli.agent_listing import format_agent_table, serialise_agent
from rlvisitor.app.cli.main import cli
from rlvisitor.app.workflows.deletion import delete_item, make_condition_item_id, plan_deletion
from rlvisitor.app.workflows.explore.workspace_cache import WorkspaceCache
from rlvisitor.cache.merge import merge_workspaces
from rlvisitor.cache.repositories.diagnoses import DiagnosisRepository
from tests.support.diagnoses import create_cause_result, save_diagnosis
from tests.support.stored_agents import add_stump


@pytest.fixture
def cause(workspace):
    agent_id = add_stump(workspace)
    result = create_cause_result(workspace.store, agent_id, "perturbation-sensitivity", "action-delay")
    save_diagnosis(workspace.store, agent_id, result)
    return result.finding


def test_cause_precedes_a_more_severe_finding_and_selects_its_steps(workspace, cause):
    first, second, *_ = workspace.findings()
    assert (first, second.kind) == (cause, "failure")
    assert second.severity > cause.severity
    assert workspace.findings(condition="deterministic")[0] == cause
    table = WorkspaceCache(workspace.store).find_embedded_steps("", "").table
    categories = table.get_categories("finding")
    code = categories.keys.index(cause.kind)
    assert categories.labels[code] == "Perturbation sensitivity"
    assert (categories.codes == code).sum() == cause.end


def test_advice_on_failures_refers_to_a_cause_that_can_explain_them(workspace, cause):
    assert "diagnosed cause" not in workspace.findings()[1].advice
    result = create_cause_result(workspace.store, cause.agent, "reward-hacking", "reward_speed")
    save_diagnosis(workspace.store, cause.agent, result)
    assert "diagnosed cause (reward hacking: reward_speed)" in workspace.findings()[1].advice


def test_cause_keeps_its_text_without_its_episode(workspace, cause):
    assert "diagnosis" in [item.kind for item in plan_deletion(workspace.store, [cause.episode]).dependants]
    delete_item(workspace.store, cause.episode)
    finding = workspace.findings()[0]
    assert (finding.sentence, finding.episode, finding.steps) == (cause.sentence, "", {})
    output = CliRunner().invoke(cli, ["findings", "--workspace", str(workspace.store.root)]).stdout
    assert cause.sentence in output
    assert "See:" not in output.partition("\n\n")[0]


def test_deleting_an_agent_deletes_only_its_results(workspace, cause):
    store = workspace.store
    save_diagnosis(store, other_id := add_stump(workspace, "other"))
    for agent_id in (cause.agent, other_id):
        store.staging.write_text(store.root / "results" / "stress-tests" / f"{agent_id}_0.json", "{}")
    delete_item(store, cause.agent)
    assert sorted(path.stem for path in store.root.glob("results/*/*")) == [other_id, f"{other_id}_0"]


def test_merge_copies_the_diagnosis(workspace, cause, tmp_path):
    target = Workspace(tmp_path / "target")
    assert merge_workspaces(target.store, workspace.store.root).skipped == []
    assert target.findings()[0] == cause


def test_examples_give_the_agent_no_rate_even_if_it_has_no_other_episodes(workspace, cause):
    [agent] = workspace.agents()
    assert [group["success_rate"] for group in serialise_agent(agent)["conditions"]] == [0, None]
    delete_item(workspace.store, make_condition_item_id(agent.id, "deterministic"))
    [agent] = workspace.agents()
    fields = serialise_agent(agent)
    assert {agent.success_rate, agent.mean_return, fields["success_rate"], fields["mean_return"]} == {None}
    table = format_agent_table([agent], explain_unknown=False)
    assert "1 example episode" in table
    assert "0%" not in table
    assert "perturbed" not in table


def test_diagnosis_is_running_only_while_its_process_lives(workspace):
    repository = DiagnosisRepository(workspace.store)
    revision = repository.get_revision()
    with repository.mark_running("agent"):
        assert repository.find_running_ids() == {"agent"}
        assert repository.get_revision() != revision
        [marker] = workspace.store.root.glob(f"derived/*/agent.{os.getpid()}")
        with subprocess.Popen([sys.executable, "-S", "-c", ""]) as process:
            pass
        marker.with_name(f"exited.{process.pid}").touch()
        (reused_marker := marker.with_name(f"reused.{os.getpid()}")).touch()
        os.utime(reused_marker, (0, 0))
        assert repository.find_running_ids() == {"agent"}
    assert repository.get_revision() == revision
