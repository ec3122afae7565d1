"""`Workspace.rank` and the command `rank`, on runs with given returns."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.app.cli.main import cli
from rlvisitor.app.workflows.runs.groups import list_runs
from rlvisitor.app.workflows.runs.ranking.scores import compute_logged_score
from rlvisitor.cache.repositories.run_scalars import RunScalarRepository
from tests.support.envs import Corridor, move_right
from tests.support.ranked_runs import add_group


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """ "fast" leads at step 100, and "slow" at step 200. The loss of "fast" is lower, and NaN in one run."""
    workspace = Workspace(tmp_path_factory.mktemp("sweep"))
    add_group(workspace, "fast", {100: [5, 6, 7, 8], 200: [5, 6, 7, 9]}, position=1)
    add_group(workspace, "slow", {100: [1, 2, 3, 4], 200: [10, 20, 30, 80]}, position=-1)
    runs = list_runs(workspace.store, workspace.store.load_catalog().get_environment())
    for run in runs:
        loss = np.nan if run.name == "fast3" else 1 if run.name.startswith("fast") else 2
        series = ScalarSeries(np.array([100, 200]), np.array([9, loss], float))
        RunScalarRepository(workspace.store).add_series(run.id, "log", {"train/loss": series})
    return workspace


def get_iqms(ranking):
    return [(group.name, pytest.approx(group.iqm.value)) for group in ranking.groups]


def run_rank(workspace, *arguments):
    command = ["rank", "--workspace", str(workspace.store.root), *arguments]
    return CliRunner().invoke(cli, command, catch_exceptions=False).stdout


def test_last_checkpoints_are_ranked_and_behaviour_queries_select_their_steps(sweep):
    ranking = sweep.rank()
    assert get_iqms(ranking) == [("slow", 25), ("fast", 6.5)] and ranking.winner == "slow"
    assert {run.step for run in ranking.runs} == {200}
    differences = {(item.kind, item.key): item for item in ranking.behaviour.differences}
    assert [*differences] == [("outcome", "success"), ("outcome", "failure"), ("state", "obs_0")]
    state = differences["state", "obs_0"]
    assert (state.title, state.first.rate, state.second.rate) == ("observation 0 < 0", 1, 0)
    steps = sweep.query(state.first.query).steps
    assert (len(steps), {*steps["checkpoint"]}, {*steps["obs_0"]}) == (64, {200}, {-1})


def test_step_and_metric_choose_the_score(sweep):
    ranking = sweep.rank(step=150, behaviour=False)
    assert ranking.winner == "fast" and ranking.behaviour is None
    assert "The last scores up to step 150 are those of step 100." in ranking.notes
    assert get_iqms(sweep.rank(metric="success_rate")) == [("slow", 1), ("fast", 0)]
    assert sweep.rank("fast").sentence.startswith("fast is the only group")


def test_logged_metric_reports_the_run_that_diverged(sweep):
    ranking = sweep.rank(metric="train/loss", lower_is_better=True)
    assert get_iqms(ranking) == [("fast", 1), ("slow", 2)]
    assert "1 run (fast3)" in ranking.notes[0] and ranking.behaviour.first == "fast"


def test_logged_score_averages_the_end_of_the_history_after_a_resume():
    series = ScalarSeries(np.array([10, 500, 900, 96, 98, 100]), np.array([0, 50, 50, 1, np.nan, 3]))
    assert compute_logged_score(series, None) == (100, 2)
    assert compute_logged_score(series, 97) == (96, 1)
    assert compute_logged_score(series, 9)[0] is None


def test_command_prints_text_and_strict_json(sweep):
    result = json.loads(run_rank(sweep, "fast", "slow", "--json"), parse_constant=pytest.fail)
    assert (result["winner"], result["pairs"][0]["probability_of_improvement"]["value"]) == ("slow", 1)
    text = run_rank(sweep, "--score-range", "World-v0=0,50")
    assert text.startswith("slow is better than fast: IQM normalised return 0.5 against 0.13")
    assert "observation 0 < 0" in text
    with pytest.raises(VisitorError, match="must be ENV=LOW,HIGH"):
        run_rank(sweep, "--score-range", "0,50")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": ["fast", "medium"]}, "no group 'medium'"),
        ({"metric": "loss"}, "no metric 'loss'.*train/loss"),
        ({"metric": "query:stuck"}, "no saved query 'stuck'"),
        ({"condition": "sampled"}, "no condition 'sampled'"),
        ({"step": 99}, "at or before step 99"),
        ({"step": -1}, "step"),
        ({"score_ranges": {"World-v0": (1, 1)}}, "low < high"),
        ({"score_ranges": {"Other-v0": (0, 1)}}, "no environment 'Other-v0'"),
        ({"metrics": "mean_return"}, "Did you mean 'metric'"),
    ],
)
def test_invalid_options_are_named(sweep, options, message):
    with pytest.raises(VisitorError, match=message):
        sweep.rank(**options)


def test_environments_with_the_same_groups_are_strata(workspace):
    for env_id, scale in (("Large-v0", 100), ("Small-v0", 1)):
        add_group(workspace, "a", {100: [0, 1 * scale, 2 * scale]}, env_id)
        add_group(workspace, "b", {100: [8 * scale, 9 * scale, 10 * scale]}, env_id)
    ranking = workspace.rank()
    assert ranking.score_ranges == {"Small-v0": (0, 10), "Large-v0": (0, 1000)}
    assert get_iqms(ranking) == [("b", 0.9), ("a", 0.1)] and "Large-v0 0 to 1,000" in ranking.method
    assert (ranking.winner, ranking.pairs[0].p_value) == ("b", pytest.approx(2 / 20**2))
    assert workspace.rank(env="Large-v0").winner is None
    add_group(workspace, "c", {100: [5]}, "Small-v0")
    assert "not every group has a score there: Large-v0" in workspace.rank().notes[0]


def test_unequal_length_and_other_reward_functions_are_stated(workspace):
    add_group(workspace, "plain", {100: [1, 2, 3, 4], 200: [1, 2, 3]})
    add_group(workspace, "shaped", {200: [11, 12, 13, 14]}, env_args={"reward_weight": 2})
    ranking = workspace.rank()
    assert ranking.winner is None and not ranking.pairs[0].is_established
    assert "cannot be ranked" in ranking.sentence and "reward_weight=2" in ranking.sentence
    assert "plain3 is scored at step 100" in ranking.notes[0]
    assert "Not every run has a checkpoint that early" in ranking.notes[0]
    assert workspace.rank(metric="success_rate").winner == "shaped"


def test_conditions_are_never_pooled(workspace):
    def record_run(name, **options):
        workspace.record(move_right, Corridor(), name=name, step=1, episodes=1, frames=False, **options)

    record_run("a")
    record_run("a", max_steps=1, seed=1)
    record_run("b", max_steps=1)
    ranking = workspace.rank()
    [condition] = {run.condition for run in ranking.runs}
    assert "max 1 steps" in condition and len({run.score for run in ranking.runs}) == 1
