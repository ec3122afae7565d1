"""JSON Lines, gzipped tables, and the formats that are rejected by name."""

import gzip
import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlvisitor import VisitorError, create_app
from rlvisitor.analysis.importers import gzip_files
from rlvisitor.analysis.importers.base import ImportOptions
from rlvisitor.analysis.importers.json_lines import read_json_lines
from rlvisitor.analysis.importers.table_files import read_column_names
from tests.support.files import FileCreatingPayload
from tests.support.trajectory_files import describe_episodes

pytestmark = pytest.mark.filterwarnings("ignore::rlvisitor.analysis.importers.summary.ImportNotice")

RECORDS = [
    {"episode": row // 3, "obs": {"pos": [row, 0.5], "speed": 2}, "action": row % 2, "reward": row}
    | ({"done": True, "info": {"success": row > 2}} if row % 3 == 2 else {})
    for row in range(6)
]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
CSV = "episode,x,reward\n0,1,1\n0,2,2\n1,3,4\n"


@pytest.mark.parametrize(
    "text", [JSON_LINES, JSON_LINES.strip(), "\ufeff" + JSON_LINES, JSON_LINES.replace("\n", " \r\n\r\n")]
)
def test_json_lines_with_nested_objects_and_missing_keys(workspace, tmp_path, text):
    (tmp_path / "steps.jsonl").write_bytes(text.encode())
    [agent] = workspace.import_(tmp_path / "steps.jsonl")
    assert describe_episodes(agent) == [(3, 3, "terminated"), (3, 12, "terminated")]
    assert agent.spec.observation[0].names == ("pos 0", "pos 1", "speed")
    assert np.array_equal(workspace.episode(agent.episodes[1].id).observations[1], [4, 0.5, 2])
    assert [info.ending.reported_success for info in agent.episodes] == [False, True]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"episode": 1, "rew', "line 8 is not one JSON object"),
        ('{"reward": NaN, "episode": "a"}', "'episode' holds text in line 8"),
        ("[1, 2]", "line 8 is not a JSON object"),
        ('{"reward": "high"}', "'reward' holds text in line 8, but a number in line 1"),
        ('{"episode": 1, "obs": {"pos": [1]}}', "in line 8, the column 'obs.pos' .* 1 entries, not 2"),
        ('{"a": ' + "[" * 100_000 + "]" * 100_000 + "}", "100,001 levels of nesting"),
        (json.dumps(dict.fromkeys(map(str, range(6000)))), "keys, and the limit is 5,000"),
    ],
    ids=["truncated", "nan", "list", "type", "ragged", "deep", "wide"],
)
def test_invalid_line_is_named(workspace, tmp_path, line, message):
    (tmp_path / "steps.jsonl").write_text(f"{JSON_LINES}\n{line}\n")
    with pytest.raises(VisitorError, match=message):
        workspace.import_(tmp_path / "steps.jsonl")


def test_non_finite_and_quoted_numbers(workspace, tmp_path):
    for cells, expected_values in (("NaN, -Infinity", [np.nan, -np.inf]), ('"1.5", "2"', [1.5, 2])):
        (tmp_path / "steps.jsonl").write_text(f'\ufeff{{"episode": 0, "obs": [{cells}]}}\n\n', "utf-8")
        [agent] = workspace.import_(tmp_path / "steps.jsonl")
        np.testing.assert_array_equal(
            workspace.episode(agent.episodes[0].id).observations[0], expected_values
        )


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.text('"\\[]{}:,\n a', max_size=50), min_size=1, max_size=4))
def test_punctuation_in_strings_is_not_structure(tmp_path_factory, texts):
    texts = [f"a{text}a" for text in texts]
    file = tmp_path_factory.getbasetemp() / "strings.jsonl"
    file.write_text("\n".join(json.dumps({"text": text}) for text in texts))
    assert read_json_lines(file).table["text"].to_pylist() == texts


@pytest.mark.parametrize(
    ("suffix", "text"), [("csv", CSV), ("tsv", CSV.replace(",", "\t")), ("jsonl", JSON_LINES)]
)
def test_gzipped_table_is_the_same_agent(workspace, tmp_path, suffix, text):
    (plain_file := tmp_path / f"steps.v2.{suffix}").write_text(text)
    content = gzip.compress(text.encode())
    client = create_app(workspace.store.root, authorize=lambda: True).server.test_client()
    response = client.post(
        f"/media/upload?name={plain_file.name}.gz", data=content, content_type="application/octet-stream"
    )
    gzip_file = tmp_path / response.json["path"]
    assert read_column_names(gzip_file, ImportOptions()) == read_column_names(plain_file, ImportOptions())
    [agent] = workspace.import_(gzip_file)
    episodes = describe_episodes(agent)
    workspace.delete(agent.id)
    [plain_agent] = workspace.import_(plain_file)
    assert (plain_agent.id, describe_episodes(plain_agent)) == (agent.id, episodes)


def test_invalid_and_expanding_gzip_files_are_rejected(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(gzip_files, "MIN_EXPANSION_LIMIT", 1 << 20)
    for content, message in (
        (gzip.compress(CSV.encode())[:-9], "truncated, corrupt"),
        (CSV.encode(), "not a gzip file"),
        (gzip.compress(b"0" * (2 << 20)), "expands to over 1 MB"),
    ):
        (tmp_path / "steps.csv.gz").write_bytes(content)
        with pytest.raises(VisitorError, match=message):
            workspace.import_(tmp_path / "steps.csv.gz")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("data/1.0.0/bridge-train.tfrecord-00000-of-00008", "RLDS or TFRecord.*tensorflow_datasets"),
        ("data/.zgroup", "Zarr store.*numpy.savez"),
        ("data/run_0.db3", "ROS bag"),
        ("data/meta_data/episode_data_index.safetensors", "LeRobot v1"),
        ("run.mcap", "MCAP log.*Parquet"),
        ("demos.pkl", "pickle.*numpy.savez"),
        ("steps.json", r"JSON document.*\.jsonl"),
    ],
)
def test_unsupported_format_is_named_and_not_loaded(workspace, tmp_path, name, message):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_bytes(pickle.dumps(FileCreatingPayload(tmp_path / "executed")))
    with pytest.raises(VisitorError, match=message):
        workspace.import_(tmp_path / name.partition("/")[0])
    assert not (tmp_path / "executed").exists()


def test_option_of_another_format_is_rejected(workspace, tmp_path):
    (tmp_path / "steps.csv").write_text(CSV)
    for options in ({"cameras": "top"}, {"filter_key": "train"}):
        with pytest.raises(VisitorError, match="applies only to"):
            workspace.import_(tmp_path / "steps.csv", **options)
