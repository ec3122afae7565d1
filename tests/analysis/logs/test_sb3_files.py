"""progress.csv, monitor files and evaluations.npz give what they hold, and the logged return."""

import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlvisitor.analysis.logs.logged_returns import read_logged_return
from rlvisitor.analysis.logs.sb3_files import read_monitors, read_progress
from rlvisitor.analysis.logs.sources import group_log_files, read_source
from tests.support.event_files import list_points, make_scalar, write_events, write_scalars

PROGRESS = "loss,time/total_timesteps,score\n,1024,0.125\n1.5,2048,\n-2e-05,3072,1250.75\n"


@pytest.mark.parametrize(
    "text",
    [
        PROGRESS,
        "\ufeff" + PROGRESS.replace("\n", "\r\n"),
        "sep=;\nMy run;;\n" + PROGRESS.replace(",", ";").replace(".", ",") + ";;\n",
        PROGRESS.replace(",", "\t").replace("\n", "\r"),
        PROGRESS.replace(",", ", "),
        PROGRESS.replace("3072,1250.75", '"3,072","1,250.75"'),
        "time/total_timesteps,score\n1024,0.125\nscore,loss,time/total_timesteps\n,1.5,2048\n1250.75,-2e-05,3072\n",
        PROGRESS + ",40",
    ],
    ids=["plain", "excel", "decimal-comma", "tabs", "spaces", "thousands", "new-columns", "truncated"],
)
def test_progress_variants_give_the_same_points(text):
    content = read_progress("progress.csv", text.encode())
    assert list_points(content.series["loss"]) == [(2048, 1.5), (3072, -2e-05)]
    assert list_points(content.series["score"]) == [(1024, 0.125), (3072, 1250.75)]
    assert not content.problems


@pytest.mark.parametrize("text", ['step,x,layers\n1,1.125,"64,64"\n2,0.5,\n', "step;x\n1;1,125\n"])
def test_three_decimals_are_not_thousands(text):
    assert read_progress("", text.encode()).series["x"].values[0] == 1.125


def test_unterminated_value_is_reported():
    content = read_progress("p", b"step ,x,y\n1,2,3")
    assert content.series.keys() == {"step", "x"}
    assert content.problems == ("p: skipped the last value, '3', because its line is incomplete.",)


def test_progress_keeps_nan_and_reports_long_rows():
    content = read_progress("p", b'step,x,note\n5,nan,"a, b"\n,2,c\n6,1,d,9\n3,inf,e\n')
    assert content.series.keys() == {"step", "x"}
    np.testing.assert_array_equal(content.series["x"], [[5, 5, 3], [np.nan, 2, np.inf]])
    assert content.problems == ("p: skipped 1 row with more cells than the header.",)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(length=st.integers(32, len(PROGRESS)))
def test_truncated_progress_has_no_wrong_point(length):
    whole = read_progress("", PROGRESS.encode()).series
    for name, series in read_progress("", PROGRESS[:length].encode()).series.items():
        assert list_points(series) == list_points(whole[name])[: len(series.steps)]


def test_monitors_are_interleaved_by_time():
    content = read_monitors(
        {
            "0": b'#{"t_start": 100}\nr,l,t,is_success\n1,40,1,True\n3,40,5,False\n',
            "1": b'"#{""t_start"": 102";" ""env_id"": null}";\nr;l;t;is_success\n2,5;80;1;TRUE\n',
            "2": b"junk\n",
        },
        frames_per_step=4,
    )
    assert list_points(content.series["monitor/return"]) == [(10, 1), (30, 2.5), (40, 3)]
    assert content.series["monitor/is_success"].values.tolist() == [1, 1, 0]
    assert content.problems == ("2: it has no UTF-8 header with the columns r, l and t.",)


@pytest.mark.parametrize(
    ("names", "expected_steps"),
    [
        (["0.monitor.csv"], [40]),
        (["0.monitor.csv", "1.monitor.csv"], [20, 40]),
        ([f"{rank}.monitor.csv" for rank in range(4)], [10, 20, 30, 40]),
        # `VecMonitor` writes the episodes of all environments to one file.
        (["monitor.csv"], [10]),
    ],
)
def test_monitors_of_some_ranks_are_scaled_to_all_environments(names, expected_steps):
    content = read_monitors({f"run/{name}": b"r,l,t\n1,10,1\n" for name in names}, env_count=4)
    assert content.series["monitor/return"].steps.tolist() == expected_steps


def test_archive_holds_evaluations_and_monitors(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "train_eval_metrics.zip", "w") as archive:
        archive.writestr("0.monitor.csv", "r,l,t\n7,9,1\n")
        with archive.open("evaluations.npz", "w") as file:
            np.savez(
                file, timesteps=[5, 9], results=[[1, 3], [4, 6]], successes=[[True, False], [True, True]]
            )
    [source] = group_log_files([path, tmp_path / "eval" / "monitor.csv", tmp_path / "eval.monitor.csv"])
    assert {name: list_points(series) for name, series in read_source(source).series.items()} == {
        "eval/mean_reward": [(5, 2), (9, 5)],
        "eval/success_rate": [(5, 0.5), (9, 1)],
        "monitor/return": [(9, 7)],
        "monitor/length": [(9, 9)],
    }
    path.write_bytes(b"PK")
    assert read_source(source).problems[0].startswith(f"{path} was not read")


def test_logged_return_of_tianshou_has_its_deviation(tmp_path):
    summaries = [
        (step, [make_scalar("test/reward", step), make_scalar("test/reward_std", 2)]) for step in (10, 20)
    ]
    files = [write_events(tmp_path, summaries)]
    logged, curve = read_logged_return(files, None)
    assert (logged.description, logged.is_from_training) == ("20 ± 2 in test/reward", False)
    assert curve.returns == (10, 20)
    assert read_logged_return(files, 15)[0].text == "10 to 20"
    assert read_logged_return(files, 500)[0] is None


def test_logged_return_ignores_steps_that_a_resume_superseded(tmp_path):
    tag = "charts/episodic_return"
    files = [
        write_scalars(tmp_path, [(step, 4 if step < 5 else 99) for step in range(20)], tag),
        write_scalars(tmp_path, [(step, 6) for step in range(5, 10)], tag, start_time=2000),
    ]
    logged, _ = read_logged_return(files, 9)
    assert (logged.text, logged.episodes, logged.is_from_training) == ("5 ± 1", 10, True)
