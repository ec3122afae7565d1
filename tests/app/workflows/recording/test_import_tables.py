import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.importers import parquet_files
from rlvisitor.analysis.importers.base import MAX_BYTES
from tests.support.envs import Corridor, move_right
from tests.support.files import snapshot_directory

HEADER = "episode,step,x,y,action,reward,done"
ROWS = ["1,0,0.5,1250.25,0,1.5,0", "1,1,-1.5,2,1,-2,1", "2,0,3,4,1,0.25,0", "10,0,5,6,0,0,1"]
CLEAN_CSV = "\n".join([HEADER, *ROWS]) + "\n"
EXPECTED_ROWS = [
    [0, 0.5, 1250.25, 0, 1.5, False],
    [1, -1.5, 2, 1, -2, True],
    [0, 3, 4, 1, 0.25, False],
    [0, 5, 6, 0, 0, True],
]
SEMICOLON_CSV = CLEAN_CSV.replace(",", ";")
CSV_VARIANTS = {
    "clean": CLEAN_CSV,
    "windows": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "spaces after commas": CLEAN_CSV.replace(",", ", "),
    "decimal commas": SEMICOLON_CSV.replace(".", ",").replace("1250", "1.250"),
    "thousands": CLEAN_CSV.replace("1250.25", '"1,250.25"'),
    "negatives in parentheses": CLEAN_CSV.replace("-2", "(2)"),
    "title": "Runs, by episode\n\n" + CLEAN_CSV,
    "padded title": "Episode log,,,,,,\n,,,,,,\n" + CLEAN_CSV,
    "excel sep line": "sep=;\n" + SEMICOLON_CSV,
    "empty rows": CLEAN_CSV.replace("\n2,", "\n\n,,,,,,\n  \n2,") + "\n\n",
    "other names": CLEAN_CSV.replace(HEADER, "Episode ID,TimeStep,X,Y,ACTION,Reward (points),Done"),
    "out of order": "\n".join([HEADER, *ROWS[::-1]]),
    "concatenated files": CLEAN_CSV.replace("\n2,", f"\n{HEADER}\n2,"),
    "text flags": CLEAN_CSV.replace(",0\n", ",FALSE\n").replace(",1\n", ",TRUE\n"),
    "index column": "".join(f"{index or ''},{line}\n" for index, line in enumerate([HEADER, *ROWS])),
    "trailing commas": CLEAN_CSV.replace("\n", ",\n"),
    "dates": CLEAN_CSV.replace("step", "time")
    .replace("\n1,1,", "\n1,13/01/2024,")
    .replace(",0,0.5", ",02/01/2024,0.5")
    .replace("\n2,0", "\n2,02/01/2024")
    .replace("\n10,0", "\n10,02/01/2024"),
}


@pytest.fixture
def csv_importer(workspace, tmp_path):
    def import_csv(text, name="walks.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return workspace.import_(tmp_path / name, **options)

    return import_csv


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_import_identically(workspace, csv_importer, variant):
    [agent] = csv_importer(CSV_VARIANTS[variant])
    assert [info.name for info in agent.episodes] == ["1", "2", "10"]
    assert agent.spec.observation[0].shape == (2,)
    assert (
        workspace.steps()[["t", "x", "y", "action", "reward", "terminated"]].to_numpy().tolist()
        == EXPECTED_ROWS
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CLEAN_CSV.replace("-1.5", "abc"),
            r"walks.csv: in line 3, the column 'x' contains 'abc', which is not a number",
        ),
        ("Title\n\n" + CLEAN_CSV.replace("\n2,0", "\n\n,0"), "line 7, the column 'episode' is empty"),
        (CLEAN_CSV + "3,0,1\n", "line 6 has 3 cells, but the header has 7"),
        (CLEAN_CSV + ROWS[0], "line 2 and line 6 have the same episode and the same 'step'"),
        ("episode;x;y\n1;1,250;2\n1;3,500;2", "line 2.*decimal comma or a thousands separator"),
        (CLEAN_CSV.replace("2,1,-2", "2,,-2"), "line 3, the column 'action' is empty"),
        ("episode,reward\n1,2", "no column contains the state"),
        ("lap,x,y\n1,2,3", "--episode. The columns are: lap, x, y"),
        ("episode,x,x\n1,2,3", "names the column 'x' twice"),
        ('episode,obs\n1,"[1, 2]"\n1,"[1]"', "line 3.*1 entries, not 2"),
        ("episode,date,x\n1,01/02/2024,1\n1,02/01/2024,2", "day and month"),
        (CLEAN_CSV + "Total,1,7,1262.25,2,-0.25,2", "line 6.*row of totals"),
        (HEADER + "\n", "no rows"),
        ("", "no line of two"),
        (CLEAN_CSV.encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_csv_error_names_location_and_cause_and_stores_nothing(
    workspace, csv_importer, text, message
):
    with pytest.raises(VisitorError, match=message):
        csv_importer(text)
    assert not workspace.store.exists


def test_directory_import_is_atomic(workspace, tmp_path):
    workspace.record(move_right, Corridor, episodes=1)
    before = snapshot_directory(workspace.store.root)
    (directory := tmp_path / "logs").mkdir()
    (directory / "a.csv").write_text(CLEAN_CSV)
    (directory / "b.csv").write_text(CLEAN_CSV + "3,0")
    with pytest.raises(VisitorError, match=r"b\.csv"):
        workspace.import_(directory)
    assert snapshot_directory(workspace.store.root) == before


def test_import_deduplicates_content_and_numbers_changed_files(workspace, csv_importer):
    [first], [repeated_agent] = csv_importer(CLEAN_CSV), csv_importer(CLEAN_CSV, "copy.csv")
    [changed_agent] = csv_importer(CLEAN_CSV.replace("0.5", "0.6"))
    assert repeated_agent.id == first.id
    assert (
        [agent.title for agent in workspace.agents()]
        == ["walks", changed_agent.title]
        == ["walks", "walks (2)"]
    )


def test_explicit_mapping_reads_text_as_actions_agents_and_categories(workspace, csv_importer):
    text = (
        "who,lap,joint a,joint b,joint c,cmd,pts,phase,fuel\n" + "ann,1,1,2,3,up,1,=go,9\n"
        "ann,1,4,5,6,,,stop,8\n" + "bob,1,7,8,9,down,2,=Go,7\nbob,1,0,0,0,,,=GO,7\n"
    )
    agents = csv_importer(text, episode="Lap", agent="who", state="joint*", action="cmd", reward="pts")
    assert [(agent.spec.name, agent.mean_return) for agent in agents] == [("ann", 1), ("bob", 2)]
    episode = workspace.episode(agents[0].episodes[0].id)
    assert episode.observations.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert agents[0].spec.action.names[episode.actions[0]] == "up"
    assert workspace.steps()[["text_phase", "info_fuel"]].to_numpy().tolist() == [["=go", 9], ["=go", 7]]
    workspace.export(output_path := workspace.store.root / "out.csv")
    assert pd.read_csv(output_path)["text_phase"].tolist() == ["'=go"] * 2


def test_missing_rewards_and_actions_disable_only_dependent_features(workspace, csv_importer):
    [agent] = csv_importer(
        "x,y,line,algo,age\n0,0,0,a,0\n1,0,0,a,1\n2,1,0,a,2\n0,0,1,b,0\n1,0,1,b,1\n2,-1,1,b,2"
    )
    assert (agent.mean_return, agent.spec.observation[0].names) == (None, ("x", "y"))
    assert workspace.embed().settings.method == "columns"
    assert [branch.mean_return for branch in workspace.decisions()[0].branches] == [None, None]
    assert workspace.steps()[["reward", "action"]].isna().all(axis=None)
    workspace.embed(source="transitions", method="pca")
    with pytest.raises(VisitorError, match="requires actions"):
        workspace.embed(method="action-angle")


def test_non_finite_values_are_reported_and_embedding_is_finite(workspace, csv_importer):
    [agent] = csv_importer("episode,a1,b,c,d,reward\n0,0,1,2,3,1\n0,1,nan,2,inf,inf\n0,0,3,1,0,2\n0,1,5,0,1,")
    assert agent.mean_return == 3
    assert "4 values, first in episode 0" in agent.warnings[0]
    workspace.embed()
    assert np.isfinite(workspace.steps()[["x", "y", "cumulative_reward"]]).all(axis=None)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_export_round_trips_through_import(workspace, tmp_path, suffix):
    workspace.record(move_right, Corridor(4), episodes=2, name="walker")
    workspace.record(lambda _: np.random.rand(1), "Pendulum-v1", episodes=2, max_steps=5, name="swinger")  # noqa: NPY002
    workspace.embed(method="pca")
    workspace.export(output_path := tmp_path / f"steps.{suffix}")
    reimported_workspace = Workspace(tmp_path / "copy")
    assert [agent.mean_return for agent in reimported_workspace.import_(output_path)] == pytest.approx(
        [agent.mean_return for agent in workspace.agents()]
    )
    for env, columns in (
        ("Corridor", ["action", "obs_0", "info_fuel"]),
        ("Pendulum-v1", ["action_torque", "obs_cos θ", "x", "y"]),
    ):
        before = workspace.steps(env)
        compared_columns = ["t", "reward", "terminated", "truncated", *columns]
        pd.testing.assert_frame_equal(
            reimported_workspace.steps(env)[compared_columns], before[compared_columns], check_dtype=False
        )


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_imported_export_does_not_pool_conditions(workspace, tmp_path, suffix):
    workspace.record(lambda _: 0, "MountainCar-v0", episodes=1, name="mixed", frames=False)
    workspace.record(lambda _: 0, "MountainCar-v0", episodes=1, seed=1, max_steps=5, name="mixed")
    workspace.record(lambda _: 0, "MountainCar-v0", episodes=1, max_steps=7, name="capped")
    workspace.export(output_path := tmp_path / f"steps.{suffix}")
    mixed_id, capped_id = (agent.id for agent in workspace.agents())
    agents = Workspace(tmp_path / "copy").import_(output_path)
    assert {agent.spec.name: agent.returns for agent in agents} == {
        f"{mixed_id} (as recorded)": [-200],
        f"{mixed_id} (as recorded, max 5 steps)": [-5],
        capped_id: [-7],
    }


def test_exported_reward_remainder_is_not_imported_as_a_term(workspace, tmp_path):
    columns = {"episode": 0, "t": range(3), "obs_0": range(3), "action": 0, "reward": [1, 2, 9]}
    pd.DataFrame(columns | {"reward_progress": [1, 2, 4]}).to_csv(tmp_path / "source.csv", index=False)
    workspace.import_(tmp_path / "source.csv", reward="reward")
    workspace.export(output_path := tmp_path / "steps.csv")
    (reimported_workspace := Workspace(tmp_path / "copy")).import_(output_path)
    [checkpoint] = reimported_workspace.reward_terms().checkpoints
    assert (checkpoint.terms, checkpoint.remainder) == ({"reward_progress": 7}, 5)


def test_import_lerobot_directory(workspace, tmp_path):
    (tmp_path / "arm/meta").mkdir(parents=True)
    (tmp_path / "arm/data/chunk-000").mkdir(parents=True)
    features = {
        "observation.state": {"names": {"motors": ["hip", "knee", "toe"]}},
        "action": {"names": ["p", "q"]},
    }
    (tmp_path / "arm/meta/info.json").write_text(json.dumps({"features": features}))
    for episode in range(2):
        columns = {
            "observation.state": list(np.full((3, 3), episode, np.float32)),
            "observation.images.top": [{"bytes": b"x", "path": "a.png"}] * 3,
            "action": list(np.full((3, 2), 0.5, np.float32)),
            "timestamp": [0, 0.1, 0.2],
            "frame_index": range(3),
            "episode_index": episode,
            "index": range(3),
            "task_index": 0,
        }
        pd.DataFrame(columns).to_parquet(tmp_path / f"arm/data/chunk-000/episode_{episode}.parquet")
    [agent] = workspace.import_(tmp_path / "arm")
    assert (agent.spec.observation[0].names, agent.spec.action.names) == (
        ("hip", "knee", "toe"),
        ("p", "q"),
    )
    assert [(info.length, info.total_reward, info.end_reason) for info in agent.episodes] == [
        (3, None, "last step")
    ] * 2
    assert "Ignored: observation.images.top, index" in agent.spec.pipeline


def test_oversized_parquet_is_rejected_by_its_footer(workspace, tmp_path, monkeypatch):
    pd.DataFrame({"episode": np.zeros(100_000), "x": 0}).to_parquet(tmp_path / "big.parquet")
    monkeypatch.setattr(parquet_files, "MAX_BYTES", MAX_BYTES >> 14)
    monkeypatch.setattr(parquet_files.pq.ParquetFile, "read", None)
    with pytest.raises(VisitorError, match="the limit is"):
        workspace.import_(tmp_path / "big.parquet")


@given(
    st.lists(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=5), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.randoms(),
)
def test_episodes_round_trip_for_any_row_order_and_delimiter(tmp_path_factory, episodes, delimiter, random):
    rows = [
        (f"e{index}", t, repr(value))
        for index, values in enumerate(episodes)
        for t, value in enumerate(values)
    ]
    random.shuffle(rows)
    directory = tmp_path_factory.mktemp("shuffled")
    (directory / "a.csv").write_text(
        "\n".join(delimiter.join(map(str, row)) for row in [("Episode", "t", "obs"), *rows])
    )
    workspace = Workspace(directory / "workspace")
    observations_by_name = {
        info.name: workspace.episode(info.id).observations[:-1, 0].tolist()
        for info in workspace.import_(directory / "a.csv")[0].episodes
    }
    assert observations_by_name == {f"e{index}": values for index, values in enumerate(episodes)}


def test_delete_one_episode_of_bundle(workspace, csv_importer):
    first, second, third = csv_importer(CLEAN_CSV)[0].episodes
    workspace.delete(second.id)
    assert workspace.agents()[0].episodes == (first, third)
    assert workspace.episode(third.id).observations[0].tolist() == [5, 6]
    with pytest.raises(VisitorError, match="no episode"):
        workspace.episode(second.id)


@pytest.mark.parametrize(
    "text",
    [
        "seed,episode,pos,reward|0,0,0,1|0,0,1,2|1,0,5,4",
        "env_id,episode,pos,reward|0,0,0,1|1,0,5,4|0,0,1,2",
        "env_id,pos,reward,done|0,0,1,0|1,5,4,1|0,1,2,1",
        "game,step,pos,reward,done|Pong,0,0,1,0|Pong,1,1,2,1|Pong,0,5,4,1",
        "run,step,pos,reward|a,1,1,2|b,0,5,4|a,0,0,1",
        "step,pos,reward|0,0,1|1,1,2|0,5,4",
        "episode,pos,action,reward|0,0,1,0|0,1,1,1|0,2,,2|1,5,0,|1,6,,4",
        "episode,state,action_id,action_name,state_next,reward_t,ep_reward|0,0,0,a,1,1,3|0,1,1,b,2,2,3|1,5,0,a,6,4,4",
        "# episode pos reward|0 0 1|0 1 2|1 5 4",
    ],
)
def test_episodes_are_split_for_each_logging_convention(workspace, csv_importer, text):
    [agent] = csv_importer(text.replace("|", "\n"))
    assert [workspace.episode(info.id).observations[:-1].tolist() for info in agent.episodes] == [
        [[0], [1]],
        [[5]],
    ]
    assert agent.returns == [3, 4]


def test_end_flag_inside_episode_is_rejected_with_remedies(csv_importer):
    text = "episode,pos,done\n0,0,1\n0,1,0\n0,2,0\n0,3,1"
    with pytest.raises(VisitorError, match=r"line 2 ends an episode.*--done none"):
        csv_importer(text)
    assert [len(csv_importer(text, **{role: "none"})[0].episodes) for role in ("done", "episode")] == [1, 2]


def test_names_similar_to_other_roles_stay_in_state(csv_importer):
    [agent] = csv_importer(
        "episode,row,col,q1,state_id,action_0,action_1,action_logp\n0,2,1,0,7,0.5,1,-2\n0,2,3,0,8,0,1,-3"
    )
    assert (agent.spec.observation[0].names, len(agent.spec.action.names)) == (("row", "col", "q1"), 2)


def test_multiline_array_cells_from_pandas(workspace, csv_importer):
    states = np.random.default_rng(0).random((30, 17))
    [agent] = csv_importer(pd.DataFrame({"episode": 0, "obs": list(states), "action": "None"}).to_csv())
    np.testing.assert_allclose(workspace.episode(agent.episodes[0].id).observations[:-1], states, atol=1e-7)
    assert agent.spec.action.names == ("None",)


def test_export_with_and_without_actions_round_trips(workspace, csv_importer, tmp_path):
    csv_importer(CLEAN_CSV, env="World")
    csv_importer("episode,x,y\n0,1,2", "bare.csv", env="World")
    assert len(csv_importer(CLEAN_CSV, env="World", episode="episode") + workspace.agents()) == 3
    workspace.export(tmp_path / "all.csv")
    assert [
        agent.spec.action.kind for agent in Workspace(tmp_path / "copy").import_(tmp_path / "all.csv")
    ] == ["discrete", "none"]
