"""The Diagnose page's form and results, and the same panels in the report."""

import html
import re

import pytest
from plotly.io.json import to_json_plotly

from rlvisitor import VisitorError
from rlvisitor.app.jobs.requests import load_request
from rlvisitor.app.pages.diagnose.form import submit_diagnosis
from rlvisitor.app.pages.diagnose.results import build_results
from rlvisitor.app.presenters.report import write_report
from rlvisitor.app.server.factory import create_context
from rlvisitor.app.settings import Settings
from rlvisitor.app.url_state import DiagnoseState
from rlvisitor.app.workflows.summaries.clips import MAX_PREVIEW_FRAMES, select_preview_steps
from rlvisitor.cache.repositories.diagnoses import DiagnosisRepository
from rlvisitor.components.common.static_html import to_html
from tests.support.diagnoses import create_cause_result, create_result, save_diagnosis
from tests.support.stored_agents import add_stump


@pytest.fixture
def create_dashboard(workspace, tmp_path):
    def create(**settings):
        return create_context(
            Settings(workspace=workspace.store.root, cache=tmp_path / "cache", demo=False, **settings)
        )

    return create


def render_text(context):
    markup = to_html(build_results(context, DiagnoseState()))
    return html.unescape(re.sub(r"(<[^>]*>)+", " | ", markup))


@pytest.mark.parametrize(
    ("settings", "source", "seconds", "expected"),
    [
        ({}, "", 60, "Enter the path"),
        ({}, "runs/ppo", 60, "--folder DIR"),
        ({}, "hf:sb3/ppo", 60, "--hub"),
        ({}, "", 0, "seconds"),
        ({"max_job_minutes": 1, "hub": True}, "hf:sb3/ppo", 61, "at most 60 seconds"),
        ({"read_only": True}, "", 60, "read-only"),
    ],
)
def test_form_rejects_invalid_or_forbidden_input(create_dashboard, settings, source, seconds, expected):
    context = create_dashboard(**settings)
    with pytest.raises(VisitorError, match=expected):
        submit_diagnosis(context, DiagnoseState(), source, None, seconds)
    assert context.job_queue.list_jobs() == []


def test_path_is_resolved_on_an_empty_workspace(create_dashboard, tmp_path):
    (run_directory := tmp_path / "runs" / "ppo").mkdir(parents=True)
    context = create_dashboard(folders=[run_directory.parent])
    assert "Enter the path of a run" in render_text(context)
    submit_diagnosis(context, DiagnoseState(), '"ppo"', " CartPole-v1 ", None, "elu")
    request = load_request(context.job_queue.list_jobs()[0].request_json)
    assert (request.source, request.load_options.env) == (str(run_directory), "CartPole-v1")
    assert request.load_options.activation == "elu"
    assert "Starting the diagnosis" in render_text(context)


def test_unfinished_experiment_is_running_only_while_marked(workspace, create_dashboard):
    agent_id, context = add_stump(workspace), create_dashboard()
    add_stump(workspace, "later")
    results = create_result("protocol", "passed", "No change."), create_result("rewards", "running")
    save_diagnosis(workspace.store, agent_id, *results, is_finished=False)
    with DiagnosisRepository(workspace.store).mark_running(agent_id):
        assert "Running | Rewards" in render_text(context)
        assert submit_diagnosis(context, DiagnoseState(), "", None, 60)["view"]["agent"] == agent_id
        assert context.job_queue.list_jobs() == []
    text = render_text(context)
    assert "Tested and fine | Protocol | No change." in text
    assert "Not finished | Rewards" in text
    assert "No cause found" not in text


def test_cause_loses_clip_and_link_with_its_episode_and_can_be_outdated(workspace, create_dashboard):
    agent_id, context = add_stump(workspace), create_dashboard()
    result = create_cause_result(workspace.store, agent_id, "reward-hacking", "reward_progress")
    save_diagnosis(workspace.store, agent_id, result)
    assert f"{result.finding.episode}.gif" in to_json_plotly(build_results(context, DiagnoseState()))
    assert "outdated" not in render_text(context)
    workspace.store.delete_episode(result.finding.episode)
    workspace.success("t > 5")
    assert result.finding.episode not in to_json_plotly(build_results(context, DiagnoseState()))
    text = render_text(context)
    assert "Reward hacking: reward_progress, since checkpoint" in text
    assert "outdated" in text


def test_report_has_the_diagnosis_with_redacted_text(workspace, create_dashboard, tmp_path):
    agent_id, sentence = add_stump(workspace), "It reads <b>/home/ada/secret.pkl"
    result = create_cause_result(
        workspace.store, agent_id, "protocol-sensitivity", "api_key=abc123", sentence
    )
    chart = result.charts[0].model_copy(update={"y_title": "Return under /home/ada/secret.pkl"})
    untested = create_result("network", "untested", "A tree has no layers.")
    save_diagnosis(workspace.store, agent_id, result.model_copy(update={"charts": (chart,)}), untested)
    write_report(create_dashboard().workspace_cache, tmp_path / "report.html", None, update_embeddings=False)
    document = (tmp_path / "report.html").read_text(encoding="utf-8")
    section = document.partition("Diagnosis of")[2].partition("A tree has no layers.")[0]
    assert "It reads &lt;b&gt;" in section
    assert "data:image/gif" in section
    assert "Return under [redacted]" in document
    assert "abc123" not in document


@pytest.mark.parametrize("length", [1, 120, 121, 400, 27_000])
def test_preview_of_any_range_is_short_and_shows_its_end(length):
    steps = select_preview_steps(5, 5 + length)
    assert len(steps) == length if length <= MAX_PREVIEW_FRAMES else len(steps) <= MAX_PREVIEW_FRAMES
    assert (steps[0] >= 5, steps[-1], steps.step % 2) == (True, 4 + length, 1)
