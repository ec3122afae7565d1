"""Each library's layout is read by its own rules, or rejected with an error that names it."""

import base64
import json
import pickle
import zipfile

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rlvisitor import VisitorError
from tests.support.files import FileCreatingPayload
from tests.support.trajectory_files import describe_episodes, get_lengths, get_warnings, write_arrays

pytestmark = pytest.mark.filterwarnings("ignore::rlvisitor.analysis.importers.summary.ImportNotice")

STATES = np.arange(18.0).reshape(6, 3)


def read_observations(workspace, agent, episode_index):
    return workspace.episode(agent.episodes[episode_index].id).observations


def test_d3rlpy_1_is_split_by_episode_terminals(workspace, tmp_path):
    arrays = {"observations": STATES, "actions": STATES, "rewards": np.arange(6.0), "version": "1.0"}
    flags = {"terminals": [0, 1, 0, 0, 0, 0], "episode_terminals": [0, 1, 0, 0, 1, 1]}
    [agent] = workspace.import_(write_arrays(tmp_path / "data.h5", arrays | flags))
    assert describe_episodes(agent) == [(2, 1, "terminated"), (3, 9, "truncated"), (1, 5, "truncated")]
    assert get_warnings(agent) == ""


@pytest.mark.parametrize("part_suffixes", [[""], ["_0", "_1"]])
@pytest.mark.parametrize("lengths", [[2] * 11, [3, 1, 2]])
def test_d3rlpy_2_has_one_array_for_each_episode(workspace, tmp_path, lengths, part_suffixes):
    arrays = {"columns": ["observations", "actions", "rewards", "terminated"], "num_episodes": len(lengths)}
    for number, length in enumerate(lengths):
        arrays |= {f"observations_{number}{suffix}": STATES[:length] for suffix in part_suffixes}
        arrays |= {
            f"actions_{number}": np.ones((length, 1), int),
            f"rewards_{number}": np.full((length, 1), number),
            f"terminated_{number}": number == 1,
        }
    [agent] = workspace.import_(write_arrays(tmp_path / "data.h5", arrays))
    assert describe_episodes(agent) == [
        (length, number * length, "terminated" if number == 1 else "truncated")
        for number, length in enumerate(lengths)
    ]
    assert len(agent.spec.observation) == len(part_suffixes)
    with pytest.raises(VisitorError, match="d3rlpy 2 dataset with num_episodes=99"):
        workspace.import_(write_arrays(tmp_path / "data.h5", arrays | {"num_episodes": 99}))


@pytest.fixture
def robomimic_path(tmp_path):
    with h5py.File(tmp_path / "lift.hdf5", "w") as file:
        for number, length in ((0, 3), (2, 2), (10, 4)):
            demo = file.create_group(f"data/demo_{number}")
            demo.attrs.update(seed=number, success=number > 0)
            demo.update(actions=np.full((length, 2), 0.5), rewards=np.ones(length), states=STATES[:length])
            demo.update(
                {"obs/eef": STATES[:length] + number, "next_obs/eef": STATES[1 : length + 1] + number}
            )
            demo["dones"] = (np.arange(length) > 0) & (number > 0)
        file["data"].attrs["env_args"] = json.dumps({"env_name": "Lift"})
        file["mask/train"] = [b"demo_0"]
    return tmp_path / "lift.hdf5"


def test_robomimic_has_one_group_for_each_episode(workspace, robomimic_path):
    [agent] = workspace.import_(robomimic_path)
    assert describe_episodes(agent) == [(3, 3, "truncated"), (2, 2, "terminated"), (4, 4, "terminated")]
    assert [(info.name, info.seed) for info in agent.episodes] == [
        ("demo_0", 0),
        ("demo_2", 2),
        ("demo_10", 10),
    ]
    assert (agent.spec.env.id, agent.spec.action.kind) == ("Lift", "continuous")
    assert np.array_equal(read_observations(workspace, agent, 2)["eef"], STATES[:5] + 10)
    assert workspace.steps()["info_success"].tolist() == [0] * 3 + [1] * 6
    assert {"State: obs/eef", "Also stored: mask_train, success", "Ignored: states"} <= set(
        agent.spec.pipeline
    )
    assert "State: states" in workspace.import_(robomimic_path, state="states")[0].spec.pipeline


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [("rewards", None, "rewards is missing.*demo_2"), ("obs/eef", STATES[:3], "demo_2, obs/eef has 3 rows")],
)
def test_episode_group_that_differs_is_rejected(workspace, robomimic_path, name, rows, message):
    with h5py.File(robomimic_path, "r+") as file:
        del file[f"data/demo_2/{name}"]
        if rows is not None:
            file[f"data/demo_2/{name}"] = rows
    with pytest.raises(VisitorError, match=message):
        workspace.import_(robomimic_path)


def test_two_leading_axes_need_the_time_axis(workspace, tmp_path):
    observations = np.arange(60.0).reshape(3, 5, 4)
    path = write_arrays(tmp_path / "demos.npz", {"obs": observations, "actions": np.zeros((3, 5, 1), int)})
    with pytest.raises(VisitorError, match="--time-axis 1 for 3 episodes of 5 steps"):
        workspace.import_(path)
    for time_axis, expected in ((1, observations), (0, observations.swapaxes(0, 1))):
        [agent] = workspace.import_(path, time_axis=time_axis)
        assert [
            read_observations(workspace, agent, index)[:-1].tolist() for index in range(len(expected))
        ] == expected.tolist()


@pytest.mark.parametrize("time_axis", [0, 1])
@pytest.mark.parametrize("evidence", ["final observations", "end flags"])
def test_time_axis_is_inferred(workspace, tmp_path, evidence, time_axis):
    arrays = {"obs": np.arange(48.0).reshape(3, 4, 4), "rewards": np.arange(9.0).reshape(3, 3)}
    if evidence == "end flags":
        arrays |= {"obs": arrays["obs"][:, :3], "dones": np.tile([0, 0, 1], (3, 1))}
    stored_arrays = {name: rows.swapaxes(time_axis, 1) for name, rows in arrays.items()}
    [agent] = workspace.import_(write_arrays(tmp_path / "demos.npz", stored_arrays))
    assert (get_lengths(agent), agent.returns) == ([3] * 3, [3, 12, 21])
    assert read_observations(workspace, agent, 1)[:3, 0].tolist() == [16, 20, 24]


IMITATION_ROWS = {
    "obs": [STATES[:4].tolist(), STATES[3:].tolist()],
    "acts": [[0, 1, 1], [1, 0]],
    "infos": [["{}", "{}", '{"TimeLimit.truncated": true}'], ["{}", "{}"]],
    "terminal": [True, True],
    "rews": [[1.0, 2.0, 3.0], [4.0, 5.0]],
}


def save_dataset(directory, columns):
    directory.mkdir()
    (directory / "state.json").write_text("{}")
    table = pa.table(columns)
    with pa.ipc.new_stream(directory / "data-00000-of-00001.arrow", table.schema) as writer:
        writer.write_table(table)


@pytest.mark.parametrize("name", ["rollouts.parquet", "final.npz"])
def test_imitation_has_one_row_for_each_episode(workspace, tmp_path, name):
    if name == "final.npz":
        save_dataset(tmp_path / name, IMITATION_ROWS)
    else:
        pq.write_table(pa.table(IMITATION_ROWS), tmp_path / name)
    [agent] = workspace.import_(tmp_path / name)
    assert describe_episodes(agent) == [(3, 6, "truncated"), (2, 9, "terminated")]
    assert np.array_equal(read_observations(workspace, agent, 1), STATES[3:])


def test_saved_datasets_are_distinguished_by_content(workspace, tmp_path):
    save_dataset(tmp_path / "first", IMITATION_ROWS)
    save_dataset(tmp_path / "second", IMITATION_ROWS | {"rews": [[0.0] * 3, [0.0] * 2]})
    save_dataset(tmp_path / "text", {"sentence": ["a"]})
    assert [workspace.import_(tmp_path / name)[0].returns for name in ("first", "second")] == [[6, 9], [0, 0]]
    with pytest.raises(VisitorError, match="Hugging Face dataset, but not of imitation"):
        workspace.import_(tmp_path / "text")


def pack_value(value):
    return base64.b64encode(pa.compress(pickle.dumps(value), "lz4", asbytes=True)).decode()


def build_rllib_table(encode):
    return pa.table(
        {
            "eps_id": ["f3", "f3", "a1", "f3", "a1"],
            "agent_id": pa.nulls(5),
            "obs": [encode(row) for row in STATES[:5]],
            "actions": [0, 1, 1, 0, 1],
            "rewards": [1.0, 2.0, 3.0, 4.0, 5.0],
            "new_obs": [encode(row + 0.5) for row in STATES[:5]],
            "terminateds": [False, False, False, True, False],
            "truncateds": [False, False, False, False, True],
        }
    )


@pytest.mark.parametrize("encode", [pack_value, list])
def test_rllib_episode_continues_across_files(workspace, tmp_path, encode):
    table = build_rllib_table(encode)
    for number, rows in enumerate((table[:3], table[3:])):
        (directory := tmp_path / f"cartpole/run-000001-0000{number}").mkdir(parents=True)
        pq.write_table(rows, directory / "0.parquet")
    [agent] = workspace.import_(tmp_path / "cartpole")
    assert describe_episodes(agent) == [(3, 7, "terminated"), (2, 8, "truncated")]
    assert read_observations(workspace, agent, 0).tolist() == [*STATES[[0, 1, 3]].tolist(), [9.5, 10.5, 11.5]]


def test_unsupported_rllib_data_is_rejected_by_name(workspace, tmp_path):
    tables = {
        "packed RLlib data": build_rllib_table(lambda _: pack_value(FileCreatingPayload(tmp_path / "ran"))),
        "RLlib observations of the type struct": build_rllib_table(lambda row: {"position": list(row)}),
        "RLlib episodes in msgpack": pa.table({"item": [b"\x80"]}),
        "RLlib SampleBatch": pa.table({"eps_id": [[1, 1]], "obs": ["x"], "new_obs": ["x"]}),
    }
    for message, table in tables.items():
        pq.write_table(table, tmp_path / "data.parquet")
        with pytest.raises(VisitorError, match=message):
            workspace.import_(tmp_path / "data.parquet")
    assert not (tmp_path / "ran").exists()


def test_lerobot_truncation_is_kept_and_padding_masks_are_not_state(workspace, tmp_path):
    columns = {
        "observation.state": list(STATES[:4]),
        "observation.state_is_pad": [[False]] * 4,
        "action": list(STATES[:4]),
        "episode_index": [0, 0, 1, 1],
        "next.done": [False, True, False, True],
        "next.truncated": [False, True, False, False],
    }
    pd.DataFrame(columns).to_parquet(tmp_path / "data.parquet")
    [agent] = workspace.import_(tmp_path / "data.parquet")
    assert [info.end_reason for info in agent.episodes] == ["truncated", "terminated"]
    assert agent.spec.observation[0].shape == (3,)


@pytest.mark.parametrize("next_names", ["pos_next,vel_next", "next_pos,next_vel", "Pos Next (m),velNext"])
def test_next_columns_give_the_final_observation_and_flags_are_not_state(workspace, tmp_path, next_names):
    text = f"episode,pos,vel,{next_names},action_is_pad,game_over\n0,1,2,3,4,0,0\n0,3,4,5,6,0,1\n"
    (tmp_path / "log.csv").write_text(text)
    [agent] = workspace.import_(tmp_path / "log.csv")
    assert read_observations(workspace, agent, 0).tolist() == [[1, 2], [3, 4], [5, 6]]
    assert agent.spec.action.kind == "none"


@pytest.mark.parametrize(
    "text",
    [
        "episode,reward,seconds,td_error\n1,-40.5,0.25,0.21\n2,-22,0.31,0.19\n",
        '#{"t_start": 1.5, "env_id": "CartPole-v1"}\nr,l,t\n20.0,20,0.1\n31.0,31,0.2\n',
    ],
)
def test_log_with_one_row_for_each_episode_is_rejected(workspace, tmp_path, text):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(VisitorError, match="with one row per episode"):
        workspace.import_(tmp_path / "log.csv")


def test_text_action_count_is_limited(workspace, tmp_path):
    def import_actions(action_count, **options):
        rows = "".join(f"{step % 2},{step},turn {step} deg\n" for step in range(action_count))
        (tmp_path / "log.csv").write_text("episode,obs_0,action\n" + rows)
        return workspace.import_(tmp_path / "log.csv", **options)[0]

    agent = import_actions(250)
    assert (get_lengths(agent), len(agent.spec.action.names)) == ([125, 125], 250)
    with pytest.raises(VisitorError, match=r"1,001 distinct actions.*--action none"):
        import_actions(1001)
    assert import_actions(1001, action="none").steps == 1001


def test_models_of_other_frameworks_are_rejected_by_name(workspace, tmp_path):
    (tmp_path / "policy.onnx").write_bytes(b"\x08\x07\x12\x07pytorch")
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.writestr("data", json.dumps({"policy_class": {"__module__": "sbx.ppo.policies"}}))
    for name, message in (("policy.onnx", "is an ONNX model"), ("model.zip", "is an SBX")):
        with pytest.raises(VisitorError, match=message):
            workspace.import_(tmp_path / name)
    with pytest.raises(VisitorError, match="is an SBX"):
        workspace.record(tmp_path / "model.zip", "CartPole-v1")


def test_table_of_steps_with_the_column_names_of_a_monitor_log(workspace, tmp_path):
    (tmp_path / "log.csv").write_text("episode,t,l,theta,a,r\n0,0,0.5,0.1,1,2\n0,1,0.6,0.2,0,3\n")
    assert describe_episodes(workspace.import_(tmp_path / "log.csv")[0]) == [(2, 5, "last step")]


def test_agent_named_like_a_totals_row_with_interleaved_rows(workspace, tmp_path):
    (tmp_path / "log.csv").write_text("agent,episode,t,obs\nmax,0,0,1\nmean,0,0,2\nmax,0,1,3\nmean,0,1,4\n")
    assert [agent.spec.name for agent in workspace.import_(tmp_path / "log.csv")] == ["max", "mean"]


def test_bandit_log_is_not_rejected_as_training_log(workspace, tmp_path):
    (tmp_path / "log.csv").write_text("trial,age,arm,reward\n0,31,2,1\n1,45,0,0\n")
    assert workspace.import_(tmp_path / "log.csv")[0].returns == [1, 0]


def test_tensor_column_is_the_state(workspace, tmp_path):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(STATES)
    pq.write_table(pa.table({"episode": [0] * 6, "obs": tensors, "lr": [0.1] * 6}), tmp_path / "log.parquet")
    [agent] = workspace.import_(tmp_path / "log.parquet")
    assert np.array_equal(read_observations(workspace, agent, 0)[:-1], STATES)


def test_other_columns_replace_an_unreadable_observation_with_a_warning(workspace, tmp_path):
    columns = {"episode": [0, 0], "observation.image": [{"bytes": b"png"}] * 2, "lr": [0.1, 0.2]}
    pq.write_table(pa.table(columns), tmp_path / "log.parquet")
    [agent] = workspace.import_(tmp_path / "log.parquet")
    assert "observation.image cannot be read as numbers, so lr became the state" in get_warnings(agent)
