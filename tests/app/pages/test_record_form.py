"""The record form passes a job only paths that the permissions have resolved."""

import pytest
import torch

from rlvisitor import VisitorError
from rlvisitor.app.pages.sidebar.record_form import RECORD_FIELDS, _build_request, _parse_options
from rlvisitor.app.server.factory import create_context
from rlvisitor.app.settings import Settings
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from rlvisitor.app.workflows.recording.options import RecordOptions


def resolve_statistics(tmp_path, text):
    (run_directory := tmp_path / "runs").mkdir()
    context = create_context(Settings(workspace=tmp_path / "workspace", folders=[run_directory], demo=False))
    request = _build_request(context, str(run_directory), RecordOptions(), LoadOptions(statistics=text))
    return request.load_options.statistics


@pytest.mark.parametrize(
    ("text", "expected"), [('"none"', "none"), (" none ", "none"), ('""', None), (" ", None)]
)
def test_quoted_or_padded_statistics_keyword_is_not_a_path(tmp_path, text, expected):
    assert resolve_statistics(tmp_path, text) == expected


def test_statistics_outside_allowed_directories_are_rejected(tmp_path):
    with pytest.raises(VisitorError, match="--folder"):
        resolve_statistics(tmp_path, str(tmp_path / "vecnormalize.pkl"))


def test_logs_are_resolved_within_allowed_directories(tmp_path):
    (run_directory := tmp_path / "runs").mkdir()
    context = create_context(Settings(workspace=tmp_path / "workspace", folders=[run_directory], demo=False))
    request = _build_request(context, str(run_directory), RecordOptions(), LoadOptions(logs='"tb"'))
    assert request.load_options.logs == (run_directory / "tb",)
    with pytest.raises(VisitorError, match="--folder"):
        _build_request(context, str(run_directory), RecordOptions(), LoadOptions(logs=tmp_path))


def test_network_fields_are_unset_until_chosen():
    values = {"policy": "default", "activation": "tanh", "outputs": "-", "pixel_max": "255"}
    _, options = _parse_options(tuple(map(values.get, RECORD_FIELDS)))
    assert options == LoadOptions(activation="tanh", pixel_max=255)


def test_policy_file_cannot_bring_inputs_from_outside_allowed_directories(tmp_path):
    (allowed := tmp_path / "run" / "checkpoints").mkdir(parents=True)
    for file in (allowed / "model_1.pt", tmp_path / "other"):
        torch.save({"weight": torch.ones(1, 1)}, file, _use_new_zipfile_serialization=False)
    context = create_context(Settings(workspace=tmp_path / "workspace", folders=[allowed], demo=False))
    assert context.permissions.resolve_path("model_1.pt") == allowed / "model_1.pt"
    for create_input in (
        lambda: (tmp_path / "run" / "config.yaml").touch(),
        lambda: (
            (tmp_path / "run" / "config.yaml").unlink()
            or (allowed / "model_2.pt").symlink_to(tmp_path / "other")
        ),
    ):
        create_input()
        for path in (allowed, allowed / "model_1.pt"):
            with pytest.raises(VisitorError, match="resolves outside"):
                context.permissions.resolve_path(str(path))
