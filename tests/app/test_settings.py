import inspect
import json
import traceback

import pytest
from flask import Flask

import rlvisitor
from rlvisitor import VisitorError
from rlvisitor.app.settings import Settings

TOKEN = "sixteen-letters-or-more"


def test_settings_precedence_is_argument_environment_file(tmp_path, monkeypatch):
    (file := tmp_path / "rl.toml").write_text('port = 1\nmax-jobs = 3\nprefix = "a"\nfolders = ["runs"]')
    monkeypatch.setenv("RLVISITOR_CONFIG", str(file))
    monkeypatch.setenv("RLVISITOR_PORT", "2")
    monkeypatch.setenv("RLVISITOR_MAX_JOBS", "4")
    settings = Settings(port=5)
    assert (settings.port, settings.max_jobs, settings.prefix, settings.folders) == (
        5,
        4,
        "/a/",
        (tmp_path / "runs",),
    )
    for text, expected_message in (
        ("prot = 1", "prot"),
        ("port: 1", "not TOML"),
        ('token = "short"', "at least 16"),
    ):
        file.write_text(text)
        with pytest.raises(VisitorError, match=expected_message):
            rlvisitor.create_app()


def test_invalid_setting_error_omits_token(tmp_path, monkeypatch):
    for name, value, expected_message in (
        ("token", TOKEN[:9], "16 characters"),
        ("prefix", "/a/../b", "plain path"),
        ("folders", "[runs]", "JSON list"),
    ):
        with pytest.raises(VisitorError, match=expected_message) as error_info:
            rlvisitor.create_app(**{name: value})
        assert TOKEN[:9] not in "".join(traceback.format_exception(error_info.value))
    with pytest.raises(VisitorError, match="tokn") as error_info:
        rlvisitor.create_app(tokn=TOKEN)
    assert TOKEN[:9] not in "".join(traceback.format_exception(error_info.value))
    for text in (str(tmp_path), json.dumps([str(tmp_path)])):
        monkeypatch.setenv("RLVISITOR_FOLDERS", text)
        assert Settings().folders == (tmp_path,)


@pytest.mark.parametrize(
    ("function", "excluded_settings"), [(rlvisitor.create_app, set()), (rlvisitor.mount, {"host"})]
)
def test_public_function_documents_and_forwards_every_setting(function, excluded_settings, monkeypatch):
    parameters = inspect.signature(function).parameters
    assert [name for name in parameters if f"\n    {name}: " not in inspect.getdoc(function)] == []
    arguments = {name: f"<{name}>" for name in Settings.model_fields.keys() - excluded_settings}

    def raise_received_settings(**values):
        raise LookupError(values)

    monkeypatch.setattr("rlvisitor.app.server.factory.Settings", raise_received_settings)
    with pytest.raises(LookupError) as error_info:
        function(**({"host": Flask("host")} | arguments))
    assert error_info.value.args == (arguments,)


@pytest.mark.parametrize(("arguments", "expected_status"), [({}, 401), ({"token": None}, 200)])
def test_token_none_overrides_environment(workspace, monkeypatch, arguments, expected_status):
    monkeypatch.setenv("RLVISITOR_TOKEN", TOKEN)
    app = rlvisitor.create_app(workspace.store.root, authorize=lambda: True, **arguments)
    assert app.server.test_client().get("/").status_code == expected_status


def test_unknown_setting_suggests_nearest_name():
    with pytest.raises(VisitorError, match="Did you mean 'read_only'"):
        rlvisitor.create_app(read_onyl=True)
    with pytest.raises(VisitorError, match="Did you mean 'read_only'"):
        rlvisitor.mount(Flask("host"), "/rl/", read_onyl=True)
