import io

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3 import SAC
from torch.utils._pytree import tree_map_only

from rlvisitor import VisitorError
from rlvisitor.analysis.agents.torch_files import read_state_dict, read_torch_file
from tests.support.files import FileCreatingPayload, rewrite_zip

both_formats = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])


def serialise_tensors(value, is_zip):
    file = io.BytesIO()
    torch.save(value, file, _use_new_zipfile_serialization=is_zip)
    return file.getvalue()


@both_formats
def test_dtypes_views_and_parameters_round_trip(is_zip):
    matrix = torch.arange(12.0).reshape(3, 4)
    tensors = {
        "matrix": matrix,
        "transposed": matrix.T,
        "slice": matrix[1:, ::2],
        "parameter": torch.nn.Parameter(torch.tensor([0.5, 2.0], dtype=torch.float64)),
        "scalar": torch.tensor(7),
        "mask": torch.tensor([True, False]),
        "half": torch.tensor([1.5], dtype=torch.float16),
        "empty": torch.empty(0, 3),
    }
    arrays = read_state_dict(
        serialise_tensors(tensors | {"bfloat": torch.tensor([2.5]).bfloat16()}, is_zip), "file"
    )
    assert arrays.pop("bfloat").tolist() == [2.5]
    assert [*arrays] == [*tensors]
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(arrays[name], tensor.detach().numpy(), strict=True)


@both_formats
def test_pickled_code_is_not_executed(tmp_path, is_zip):
    with pytest.raises(VisitorError, match="something other than weights"):
        read_state_dict(
            serialise_tensors({"weight": FileCreatingPayload(tmp_path / "executed")}, is_zip), "file"
        )
    assert not (tmp_path / "executed").exists()


@both_formats
def test_expanded_tensor_over_size_limit_is_rejected(is_zip):
    with pytest.raises(VisitorError, match="40,000,000,000 bytes"):
        read_state_dict(serialise_tensors({"weight": torch.ones(1).expand(10**10)}, is_zip), "file")


@given(st.data())
def test_truncated_legacy_file_is_rejected(data):
    content = serialise_tensors(torch.nn.Linear(3, 2).state_dict(), is_zip=False)
    with pytest.raises(VisitorError, match="file is corrupt"):
        read_state_dict(content[: data.draw(st.integers(0, len(content) - 1))], "file")


@given(
    st.recursive(
        st.integers()
        | st.text()
        | st.binary()
        | st.lists(st.floats(allow_nan=False, width=32)).map(torch.tensor),
        lambda items: st.lists(items) | st.lists(items).map(tuple) | st.dictionaries(st.text(), items),
        max_leaves=6,
    ),
    st.booleans(),
)
@settings(max_examples=25, deadline=None, derandomize=True)
def test_nested_containers_round_trip(tmp_path_factory, value, is_zip):
    (file := tmp_path_factory.getbasetemp() / "nested.pt").write_bytes(serialise_tensors(value, is_zip))
    expected = tree_map_only(torch.Tensor, torch.Tensor.numpy, value)
    np.testing.assert_equal(read_torch_file(file), expected)


def test_checkpoint_with_legacy_weights_matches_predict(tmp_path, workspace):
    model = SAC("MlpPolicy", "Pendulum-v1", buffer_size=10, seed=0, policy_kwargs={"net_arch": [8]})
    model.save(tmp_path / "model.zip")
    rewrite_zip(
        tmp_path / "model.zip", **{"policy.pth": serialise_tensors(model.policy.state_dict(), is_zip=False)}
    )
    [agent] = workspace.record(tmp_path / "model.zip", "Pendulum-v1", episodes=1, max_steps=10)
    episode = workspace.episode(agent.episodes[0])
    expected, _ = model.predict(episode.observations[:-1], deterministic=True)
    np.testing.assert_allclose(episode.actions, expected, atol=1e-5)
