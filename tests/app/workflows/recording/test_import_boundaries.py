"""Episode boundaries in files without episode ids, and the warning for each inference."""

import numpy as np
import pandas as pd
import pytest

from rlvisitor import VisitorError
from rlvisitor.analysis.importers.summary import ImportNotice
from tests.support.trajectory_files import describe_episodes, get_lengths, get_warnings, write_arrays

pytestmark = pytest.mark.filterwarnings("ignore::rlvisitor.analysis.importers.summary.ImportNotice")


def build_flags(step_count, rows):
    return np.isin(np.arange(step_count), rows)


@pytest.fixture(params=["hdf5", "csv"])
def step_importer(request, workspace, tmp_path):
    """Import the same columns through the array reader and through the table reader."""

    def import_steps(step_count, columns, **options):
        steps = np.arange(step_count, dtype=float)
        columns = {"observations": steps, "actions": steps % 2, "rewards": np.ones(step_count)} | columns
        path = tmp_path / f"data.{request.param}"
        if request.param == "csv":
            pd.DataFrame(columns).to_csv(path, index=False)
        else:
            write_arrays(path, columns)
        [agent] = workspace.import_(path, **options)
        return agent

    return import_steps


def test_flags_that_are_never_set_give_a_warning(step_importer):
    with pytest.warns(ImportNotice, match="No episode boundary was found.*--env or --step-limit"):
        agent = step_importer(60, {"terminals": np.zeros(60)})
    assert get_lengths(agent) == [60]


@pytest.mark.parametrize("env", ["Pendulum-v1", "Pendulum-v0"])
def test_step_limit_of_the_environment_counts_from_each_terminal(step_importer, env):
    agent = step_importer(500, {"terminals": build_flags(500, [49])}, env=env)
    assert get_lengths(agent) == [50, 200, 200, 50]
    assert "Ended 2 episodes where no flag is set, at the environment's step limit of 200" in get_warnings(
        agent
    )


def test_other_boundaries_import_as_another_run(step_importer):
    columns = {"terminals": np.zeros(400)}
    agents = [
        step_importer(400, columns, env="Pendulum-v1", step_limit=limit) for limit in (0, None, 200, 150)
    ]
    assert [get_lengths(agent) for agent in agents] == [[400], [200, 200], [200, 200], [150, 150, 100]]
    assert [agent.title for agent in agents] == ["data", "data (2)", "data (2)", "data (3)"]


@pytest.mark.parametrize("flag", ["timeouts", "dones"])
def test_recorded_timeouts_override_the_step_limit_of_the_environment(step_importer, flag):
    agent = step_importer(600, {flag: build_flags(600, [299, 599])}, env="Pendulum-v1")
    assert (get_lengths(agent), get_warnings(agent)) == ([300, 300], "")


def test_terminals_without_timeouts_give_a_warning(step_importer):
    assert "Nothing marks a timeout" in get_warnings(step_importer(9, {"terminals": build_flags(9, [3, 8])}))


def test_qlearning_dataset_is_split_at_jumps_and_not_at_the_step_limit(step_importer):
    # It drops the step that timed out, so an episode is one short of the limit.
    observations = np.delete(np.arange(600.0), [199, 399, 599])
    columns = {
        "observations": observations,
        "next_observations": observations + 1,
        "terminals": np.zeros(597),
    }
    agent = step_importer(597, columns, env="Pendulum-v1")
    assert get_lengths(agent) == [199] * 3
    assert "Ended 2 episodes where no flag is set, but the next observation" in get_warnings(agent)


def test_shuffled_transitions_give_a_warning(step_importer):
    observations = np.random.default_rng(0).permutation(30).astype(float)
    columns = {
        "observations": observations,
        "next_observations": observations + 1,
        "dones": np.arange(30) == 9,
    }
    agent = step_importer(30, columns)
    assert get_lengths(agent) == [10, 20]
    assert "shuffled" in get_warnings(agent)


@pytest.mark.parametrize(
    ("terminals", "timeouts", "expected"),
    [
        ([*range(14, 20), *range(35, 40)], [19, 39, 59], [20, 20, 20]),
        ([5, 6, 18, 19, 30], [19, 39, 59], [20, 20, 20]),
        ([4, 22, 23, 24], [24, 44], [5, 20, 20, 15]),
    ],
)
def test_terminal_flag_that_stays_set_until_the_timeout(step_importer, terminals, timeouts, expected):
    agent = step_importer(
        60, {"terminals": build_flags(60, terminals), "timeouts": build_flags(60, timeouts)}
    )
    assert get_lengths(agent) == expected
    assert agent.episodes[0].end_reason == "terminated"
    assert "stays set" in get_warnings(agent)


def test_single_step_episodes_give_a_warning(step_importer):
    agent = step_importer(6, {"dones": build_flags(6, [3, 4, 5])})
    assert get_lengths(agent) == [4, 1, 1]
    assert "2 episodes have a single step" in get_warnings(agent)


def test_episode_starts_mark_boundaries(step_importer):
    assert get_lengths(step_importer(5, {"episode_starts": build_flags(5, [0, 3])})) == [3, 2]


def test_unused_column_named_like_an_end_flag_gives_a_warning(step_importer):
    agent = step_importer(4, {"dones": build_flags(4, [3]), "game_over": build_flags(4, [1])})
    assert "Named like an end flag, but not used as one: game_over" in get_warnings(agent)


def test_info_that_the_warning_names_can_be_the_end_flag(workspace, tmp_path):
    path = write_arrays(tmp_path / "data.h5", {"obs": np.arange(4.0), "infos/game_over": [0, 1, 0, 1]})
    assert "infos/game_over. To use one, pass --done" in get_warnings(workspace.import_(path)[0])
    assert get_lengths(workspace.import_(path, done="infos/game_over")[0]) == [2, 2]


def test_step_restart_ends_an_episode_that_has_no_terminal_flag(workspace, tmp_path):
    (tmp_path / "log.csv").write_text("t,pos,terminated\n0,0,0\n1,1,0\n0,5,0\n1,6,0\n2,7,1\n")
    assert get_lengths(workspace.import_(tmp_path / "log.csv")[0]) == [2, 3]


@pytest.mark.parametrize("options", [{}, {"episode": "none"}])
def test_table_of_a_single_episode(workspace, tmp_path, options):
    rows = "".join(f"{t},{t / 2},0.5,{t % 2},1\n" for t in range(4))
    (tmp_path / "run.csv").write_text("t,position,speed,action,reward\n" + rows)
    [agent] = workspace.import_(tmp_path / "run.csv", **options)
    assert describe_episodes(agent) == [(4, 4, "last step")]
    assert bool(get_warnings(agent)) == (not options)


def test_table_without_steps_or_actions_is_one_episode_only_on_request(workspace, tmp_path):
    (tmp_path / "run.csv").write_text("position,speed\n0,1\n1,2\n")
    with pytest.raises(VisitorError, match="pass --episode none"):
        workspace.import_(tmp_path / "run.csv")
    assert get_lengths(workspace.import_(tmp_path / "run.csv", episode="none")[0]) == [2]


@pytest.mark.parametrize("flag", ["terminals", "dones"])
def test_terminal_just_before_rollout_truncation_keeps_all_episodes(step_importer, flag):
    columns = {flag: build_flags(60, [6, 13, 28, 29, 40, 52]), "timeouts": build_flags(60, [29, 59])}
    assert get_lengths(step_importer(60, columns)) == [7, 7, 15, 1, 11, 12, 7]


@pytest.mark.parametrize("columns", [{}, {"timeouts": build_flags(20, [9, 19])}])
def test_bandit_log_has_one_episode_per_row_and_no_warning(step_importer, columns):
    agent = step_importer(20, {"terminals": np.ones(20)} | columns)
    assert (get_lengths(agent), get_warnings(agent)) == ([1] * 20, "")


def test_end_of_parallel_environment_recording_is_not_a_reset(workspace, tmp_path):
    dones = np.stack([build_flags(6, [4, 5]), build_flags(6, [2])], axis=1)
    path = write_arrays(tmp_path / "data.npz", {"obs": np.zeros((6, 2, 3)), "rewards": dones, "dones": dones})
    assert get_lengths(workspace.import_(path, time_axis=0)[0]) == [5, 1, 3, 3]


def test_isolated_next_observation_errors_do_not_split_flagged_episodes(step_importer):
    next_observations = np.where(build_flags(60, [3, 11, 24, 50]), 0, np.arange(1.0, 61))
    columns = {"next_observations": next_observations, "terminals": build_flags(60, [19, 44, 59])}
    agent = step_importer(60, columns)
    assert get_lengths(agent) == [20, 25, 15]
    assert "In 4 rows without a flag" in get_warnings(agent)
    assert get_lengths(step_importer(60, columns, done="none")) == [4, 8, 13, 26, 9]


def test_jumps_at_a_time_limit_split_between_terminal_flags(step_importer):
    observations = np.concatenate([np.arange(float(length)) for length in (7, 19, 19, 5)])
    columns = {"observations": observations, "next_observations": observations + 1}
    assert get_lengths(step_importer(50, columns | {"terminals": build_flags(50, [6, 49])})) == [7, 19, 19, 5]


def test_float16_next_observations_are_compared_at_their_precision(workspace, tmp_path):
    observations = np.tile(np.arange(10) / 7, 3)
    arrays = {"obs": observations, "next_obs": (observations + 1 / 7).astype(np.float16)}
    assert get_lengths(workspace.import_(write_arrays(tmp_path / "data.npz", arrays))[0]) == [10] * 3


@pytest.mark.parametrize(
    ("lengths", "terminal_rows", "warning"),
    [
        ([350, 120, 430], [349, 469, 899], "not split. To split them, pass --step-limit 200"),
        ([900], [899], "were not split"),
        ([200, 150, 200, 200, 150], [349, 899], "Ended 3 episodes"),
    ],
)
def test_registered_step_limit_applies_only_where_observations_allow_a_reset(
    step_importer, lengths, terminal_rows, warning
):
    observations = np.concatenate([np.arange(float(length)) for length in lengths])
    columns = {"observations": observations, "terminals": build_flags(900, terminal_rows)}
    agent = step_importer(900, columns, env="Pendulum-v1")
    assert get_lengths(agent) == lengths
    assert warning in get_warnings(agent)


def test_step_column_that_counts_a_rollout_does_not_split_episodes(workspace, tmp_path):
    columns = {"step": np.arange(24) % 8, "obs": np.arange(24), "done": build_flags(24, [4, 10, 18])}
    pd.DataFrame(columns).to_csv(path := tmp_path / "log.csv", index=False)
    [agent] = workspace.import_(path)
    assert get_lengths(agent) == [5, 6, 8, 5]
    assert "Ignored the restarts of step" in get_warnings(agent)
    assert get_lengths(workspace.import_(path, done="none")[0]) == [8] * 3


def test_rows_after_an_end_flag_on_the_step_axis_give_a_warning(workspace, tmp_path):
    dones = np.stack([build_flags(6, [5]), build_flags(6, [2])])
    path = write_arrays(tmp_path / "data.npz", {"obs": np.zeros((2, 6, 3)), "rewards": dones, "dones": dones})
    [agent] = workspace.import_(path, time_axis=1)
    assert get_lengths(agent) == [6, 3, 3]
    assert "1 episode ended before the end of axis 1. If padding" in get_warnings(agent)
