"""Tuples in the arguments of environments and wrappers, and invalid values in a run's config."""

import pytest
import yaml
from pydantic import ValidationError

from rlvisitor import VisitorError
from rlvisitor.analysis.agents.sb3.run_config import read_run_config
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.envs.argument_parsing import parse_arguments
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions

NESTED = {"config": {"shape": (64, 40), "weights": [0.3, (), ((1,), [2])]}}


@pytest.mark.parametrize("env_args", [NESTED, f"config={NESTED['config']}"])
def test_env_config_preserves_tuples_through_options_and_json(env_args):
    options = LoadOptions(env_args=env_args, wrappers="ResizeObservation(shape=(8, 4))")
    config = EnvConfig.model_validate_json(options.apply_to(EnvConfig(id="Any-v0")).model_dump_json())
    assert config.arguments == NESTED
    assert config.wrappers[0].arguments == {"shape": (8, 4)}


def test_env_config_json_is_stable_because_ids_hash_it():
    config = EnvConfig(id="Any-v0", arguments={"a": [1, 2.0, float("inf")], "b": {"c": None, "d": "é"}})
    assert config.model_dump_json(include={"arguments"}) == (
        '{"arguments":{"a":[1,2.0,Infinity],"b":{"c":null,"d":"é"}}}'
    )


@pytest.mark.parametrize("value", [({1},), {1: 2}, object()])
def test_load_options_rejects_non_literal_env_args(value):
    with pytest.raises(ValidationError, match="size"):
        LoadOptions(env_args={"size": value})


def test_read_run_config_preserves_tuples(tmp_path):
    (tmp_path / "args.yml").write_text(yaml.dump({"env_kwargs": NESTED}))
    (tmp_path / "config.yml").write_text("env_kwargs: dict(size=(1, 2))")
    assert read_run_config(tmp_path).env.arguments == NESTED | {"size": (1, 2)}


@pytest.mark.parametrize(
    ("file_name", "text", "expected"),
    [
        ("config.yml", "env_kwargs: 3", "`env_kwargs` must map"),
        ("args.yml", "env_kwargs: 3", "`env_kwargs` must map"),
        ("args.yml", "eval_env_kwargs: [1]", "`eval_env_kwargs` must map"),
        ("args.yml", "env: [1]", "env"),
        ("config.yml", 'normalize: "{[]:1}"', "`normalize` must be a Python literal"),
        ("config.yml", f'normalize: "{"-" * 20_000}1"', "`normalize` must be a Python literal"),
        ("config.yml", f'normalize: "{"-" * 100_000}1"', "`normalize` must have at most"),
        ("config.yml", "normalize: !!bool x", "not valid YAML"),
        ("config.yml", "env_kwargs: &a {b: *a}", "more than 100,000 values"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_config_value_names_file_and_parameter(tmp_path, file_name, text, expected):
    (tmp_path / file_name).write_text(text)
    with pytest.raises(VisitorError, match=f"{file_name}: .*{expected}") as error:
        read_run_config(tmp_path)
    assert len(str(error.value)) < 500


@pytest.mark.parametrize(
    "value", ["{[]:1}", "{'a': true}", "(1, 2", "-" * 100_000], ids=lambda value: value[:9]
)
def test_invalid_argument_names_parameter(value):
    with pytest.raises(VisitorError, match="`config` must"):
        parse_arguments(f"config={value}")
