"""A run gets its own logs in each layout, and never another run's."""

import os

import pytest

from rlvisitor.analysis.logs.directory_scan import DirectoryScanner
from rlvisitor.analysis.logs.discovery import RunLocation, find_log_files
from tests.support.event_files import write_scalars


def create_files(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return sorted(root / name for name in names.split())


@pytest.mark.parametrize(
    ("checkpoint", "own_logs", "other_files"),
    [
        ("a/model.zip", "a/progress.csv a/tb/PPO_1/x.tfevents", "b/progress.csv progress.csv"),
        (
            "a/checkpoints/m.zip",
            "a/0.monitor.csv a/eval/evaluations.npz",
            "b/checkpoints/m.zip b/progress.csv",
        ),
        ("a/nn/m.pth", "a/summaries/x.tfevents", "a/.cache/x.tfevents"),
        ("a/m.pt", "a/logs/train/x.tfevents a/logs/validation/x.tfevents", "a/project/logs/progress.csv"),
        ("a/m.pt", "a/x.tfevents.1 a/17.5/y.tfevents.2", "a/seed1/x.tfevents.3 a/b/m.pt a/b/x.tfevents.4"),
        ("models/a/m.pt", "logs/a/progress.csv", "logs/b/progress.csv logs/progress.csv models/b/m.pt"),
        ("a/m.pt", "", "a/runs/first/x.tfevents a/runs/second/x.tfevents"),
        ("a/checkpoints/m.zip", "", "a/foreign.zip a/progress.csv"),
    ],
)
def test_layouts(tmp_path, checkpoint, own_logs, other_files):
    create_files(tmp_path, f"{checkpoint} {other_files}")
    expected = create_files(tmp_path, own_logs)
    run = RunLocation((tmp_path / checkpoint).parent, is_foreign=lambda file: file.stem == "foreign")
    assert find_log_files(run).files == expected


def test_shared_directory_is_matched_by_name(tmp_path):
    create_files(tmp_path, "progress.csv evaluations.npz logs/b/progress.csv b.monitor.csv")
    expected = create_files(tmp_path, "logs/a/progress.csv a.monitor.csv")
    assert find_log_files(RunLocation(tmp_path, "a", is_exclusive=False)).files == expected


@pytest.mark.parametrize(
    "tensorboard_log", ["./boards/", "/cluster/home/project/boards", r"C:\project\boards"]
)
def test_tensorboard_log_is_matched_by_start_time(tmp_path, tensorboard_log):
    files = [
        write_scalars(tmp_path / "boards" / f"PPO_{index}", [(1, 1)], start_time=1000.5 + index)
        for index in range(3)
    ]
    resumed_file = write_scalars(files[1].parent, [(2, 1)], start_time=5000.1)
    for start_time, expected in (
        (1001, [files[1], resumed_file]),
        (5000, [files[1], resumed_file]),
        (3000, []),
    ):
        run = RunLocation(
            tmp_path / "sweep" / "a", start_times=(start_time,), tensorboard_log=tensorboard_log
        )
        assert find_log_files(run).files == expected


def test_runs_that_started_together_are_ambiguous(tmp_path):
    directories = [tmp_path / "tb" / "PPO_1", tmp_path / "tb" / "PPO_2"]
    for directory, start_time in zip(directories, (1000.3, 1000.4), strict=True):
        write_scalars(directory, [(1, 1)], start_time=start_time, step_seconds=60)
    run = RunLocation(tmp_path, start_times=(1000,), tensorboard_log="tb")
    assert find_log_files(run) == ([], directories)


def test_log_of_an_earlier_training_is_not_attributed(tmp_path):
    os.utime(path := write_scalars(tmp_path / "tb" / "PPO_1", [(1, 1)]), (1010, 1010))
    assert find_log_files(RunLocation(tmp_path, start_times=(1001,))).files == [path]
    assert find_log_files(RunLocation(tmp_path, start_times=(2000,))).files == []


def test_search_stays_in_readable_directories(tmp_path):
    directory = tmp_path / "run" / "checkpoints"
    [own_file] = create_files(directory, "evaluations.npz")
    create_files(tmp_path, "run/monitor.csv private/progress.csv")
    write_scalars(tmp_path / "boards" / "PPO_1", [(1, 1)])
    (directory / "progress.csv").symlink_to(tmp_path / "private" / "progress.csv")
    (directory / "logs").symlink_to(tmp_path / "private")
    run = RunLocation(directory, start_times=(1000,), tensorboard_log=str(tmp_path / "boards"))
    assert len(find_log_files(run).files) == 5
    assert find_log_files(run, DirectoryScanner([directory])).files == [own_file]


@pytest.mark.parametrize("tag", ["loss", "train", "loss/actor"])
def test_nested_directories_of_tensorboardx_belong_to_the_run(tmp_path, tag):
    expected = [write_scalars(tmp_path, [(1, 1)])]
    for index, key in enumerate(("first", "second")):
        expected.append(write_scalars(tmp_path / tag / key, [(1, 1)], tag, start_time=1001.0 + index))
        write_scalars(tmp_path / "old" / key, [(1, 1)], tag, start_time=1.0 + index)
    assert find_log_files(RunLocation(tmp_path)) == (sorted(expected), [])
