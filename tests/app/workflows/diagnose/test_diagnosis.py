"""Whole diagnoses in worker processes, with experiments that the tests define."""

import json
import shutil
import sys
import threading
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from rlvisitor import VisitorError
from rlvisitor.analysis.core.specs import EnvConfig, WrapperConfig
from rlvisitor.analysis.diagnosis.experiments.result import ExperimentResult
from rlvisitor.analysis.diagnosis.finding import Cause, StepRange
from rlvisitor.app.cli.finding_listing import format_diagnosis
from rlvisitor.app.cli.main import cli
from rlvisitor.app.workflows.diagnose.registry import EXPERIMENTS
from tests.support.experiments import run_experiment, run_in_context
from tests.support.fragile_env import FRAGILE_ENV
from tests.support.perturbation_wrappers import EXIT, HANG
from tests.support.stored_agents import add_stump


@pytest.fixture
def add_experiment(monkeypatch):
    def add(name, function):
        monkeypatch.setitem(EXPERIMENTS, name, SimpleNamespace(title=name.title(), weight=1, run=function))

    return add


def report_cause(context):
    info = context.store_example(context.baseline, 9)
    texts = {"sentence": "It falls.", "evidence": "Always.", "advice": "Train it."}
    finding = context.create_finding(
        "start-state-failure", Cause(name="pole angle"), 1, [StepRange(info.id, 0, info.length)], **texts
    )
    result = ExperimentResult(name="cause", title="Cause", status="found", sentence="", finding=finding)
    context.report_result(result)


def test_command_lists_causes_first_and_stores_the_diagnosis(workspace, add_experiment):
    def raise_error(_context):
        raise VisitorError("There is no layer.")

    add_experiment("cause", report_cause)
    add_experiment("layers", raise_error)
    agent_id = add_stump(workspace)
    selection = [text for name in ("layers", "performance", "cause") for text in ("--experiment", name)]
    arguments = ["diagnose", agent_id, *selection, "--workers", "1", "--workspace", str(workspace.store.root)]
    result = json.loads(CliRunner().invoke(cli, [*arguments, "--json"], catch_exceptions=False).stdout)
    cause, failure = result["findings"][:2]
    assert (cause["cause"]["name"], failure["kind"], "cause" in failure) == ("pole angle", "failure", False)
    assert {item["name"]: item["status"] for item in result["experiments"]} == {
        "performance": "noted",
        "cause": "found",
        "layers": "untested",
    }
    assert result["is_finished"]
    assert workspace.diagnosis(agent_id).model_dump(mode="json") == result
    workspace.delete(cause["episode"])
    assert cause["episode"] not in workspace.diagnosis(agent_id).model_dump_json()


def test_only_inconclusive_experiment_is_repeated_with_a_larger_budget(workspace, add_experiment):
    calls = []

    def add_with_status(status):
        def report_status(context):
            calls.append((status, context.budget_factor))
            context.report_result(ExperimentResult(name=status, title="", status=status, sentence=""))

        add_experiment(status, report_status)

    for status in (statuses := ["passed", "inconclusive"]):
        add_with_status(status)
    workspace.diagnose(add_stump(workspace), experiments=statuses, seconds=6000, workers=1)
    assert sorted(calls) == [("inconclusive", 1), ("inconclusive", 4), ("passed", 1)]


def test_crash_and_hang_are_results_and_later_trials_still_run(workspace, add_experiment):
    samples = []

    def play_faulty_variants(context):
        for strength in (EXIT, HANG, 0):
            variant = context.baseline.with_perturbation(
                "tests.support.perturbation_wrappers.Faulty", strength
            )
            samples.append(context.play_variant(variant, range(3)))

    add_experiment("faults", play_faulty_variants)
    workspace._trust = True
    workspace.diagnose(add_stump(workspace), experiments="faults", seconds=600, timeout=3, workers=1)
    assert [len(sample) for sample in samples] == [0, 0, 3]
    assert "crashed" in samples[0].error
    assert "hung" in samples[1].error


def test_hang_of_another_version_leaves_the_other_settings_tested(workspace):
    workspace._trust = True
    agent_id = add_stump(workspace, env=FRAGILE_ENV)
    [result] = workspace.diagnose(agent_id, experiments="protocol", timeout=2, workers=1).experiments
    assert result.status != "untested"
    assert any("Other versions" in line and "hung" in line for line in result.details)


def test_missing_trust_is_the_reason_for_each_experiment_that_needs_rollouts(workspace):
    agent_id = add_stump(workspace, env=FRAGILE_ENV)
    run_in_context(workspace.store, agent_id, lambda _context: None)
    results = {
        result.name: result for result in workspace.diagnose(agent_id, seconds=1, workers=1).experiments
    }
    assert "Over 5 episodes" in results["performance"].sentence
    for name in ("protocol", "perturbations"):
        assert results[name].status == "untested"
        assert "requires trust" in results[name].sentence


def test_performance_notes_a_seed_on_which_the_unchanged_simulator_fails(workspace):
    wrapper = WrapperConfig(path="tests.support.perturbation_wrappers.FailOnSeed", arguments={"strength": 7})
    agent_id = add_stump(workspace, env=EnvConfig(id="CartPole-v1", wrappers=(wrapper,)))
    result = run_experiment(workspace.store, agent_id, "performance")["performance"]
    assert "On seed 7, the simulator failed" in result.sentence


def test_system_exit_in_a_simulator_is_an_error_of_the_call(workspace):
    with pytest.raises(VisitorError, match="ended its process"):
        run_in_context(
            workspace.store, add_stump(workspace), lambda context: context.call_with_simulator(sys.exit)
        )


def test_interrupt_keeps_finished_experiments_and_ends_the_threads(workspace, add_experiment):
    threads = []

    def play_until_stopped(context):
        threads.append(threading.current_thread())
        context.play_variant(context.baseline, range(10**6))

    def interrupt(_result):
        raise KeyboardInterrupt

    add_experiment("cause", report_cause)
    add_experiment("endless", play_until_stopped)
    agent_id = add_stump(workspace)
    with pytest.raises(KeyboardInterrupt):
        workspace.diagnose(agent_id, experiments=["cause", "endless"], workers=1, on_result=interrupt)
    report = workspace.diagnosis(agent_id)
    assert ([item.status for item in report.experiments], report.is_finished) == (["found", "running"], False)
    threads[0].join(60)
    assert not threads[0].is_alive()


def test_imported_data_lists_what_cannot_be_tested(workspace, tmp_path):
    rows = (f"{episode},{step},0,1,{int(step == 4)}" for episode in range(6) for step in range(5))
    (path := tmp_path / "steps.csv").write_text("\n".join(["episode,obs_x,action,reward,done", *rows]))
    [agent] = workspace.import_(path)
    report = workspace.diagnose(agent)
    results = {result.name: result for result in report.experiments}
    assert "mean return of 5" in results["performance"].sentence
    assert results.keys() >= EXPERIMENTS.keys()
    assert not {result.status for result in report.experiments} & {"running", "found"}
    assert report.episodes == 0
    text = format_diagnosis(report, {agent.id: "data"}, shows_details=False)
    assert text.startswith("data (as recorded): stored episodes only")
    assert "experiments reached no conclusion" in text
    assert "Evaluation protocol, Perturbations: steps is imported data" in text


def test_one_failure_is_inconclusive_and_an_infinite_observation_is_noted(workspace, tmp_path):
    (path := tmp_path / "steps.csv").write_text("episode,obs_x,action,reward,done\n0,inf,0,1,0\n0,1,0,-1,1")
    [agent] = workspace.import_(path)
    workspace.success("reward == 5")
    performance, failures = workspace.diagnose(agent, experiments=["performance", "failures"]).experiments
    assert "NaN or infinite" in performance.sentence
    assert failures.status == "inconclusive"


def test_defect_in_an_experiment_is_raised_and_stored_as_untested(workspace, add_experiment):
    add_experiment("defect", lambda _context: 1 / 0)
    agent_id = add_stump(workspace)
    with pytest.raises(ZeroDivisionError):
        workspace.diagnose(agent_id, experiments="defect", workers=1)
    assert [result.status for result in workspace.diagnosis(agent_id).experiments] == ["untested"]


def test_invalid_input_is_rejected_before_anything_is_stored(workspace, run, tmp_path):
    for name in ("first", "second"):
        shutil.copytree(run, tmp_path / "runs" / name)
    for source, options, expected in [
        (tmp_path / "runs", {}, "holds 2 runs"),
        (tmp_path / "missing", {}, "no file or directory"),
        (run, {"seconds": 0}, "seconds"),
        (run, {"experiments": ["speed"]}, "speed"),
        (print, {}, "agent that `record` returns"),
    ]:
        with pytest.raises(VisitorError, match=expected):
            workspace.diagnose(source, **options)
    assert not workspace.store.exists
