import http.client
import os
import stat
import subprocess
import sys
from urllib.parse import urlsplit

import dash
import pytest
from flask import Blueprint, Flask, request

import rlvisitor
from rlvisitor import VisitorError
from rlvisitor.app.runtime.private_files import load_or_create_token
from tests.support.browser import COMMAND, serve_dashboard, strip_token
from tests.support.polling import wait_until

TOKEN = "sixteen-letters-or-more"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


def get_response(url, headers=None):
    """Send a GET request without following redirects, unlike `urlopen`."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc)
    connection.request("GET", f"{parts.path}?{parts.query}", headers=headers or {})
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    return response


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    with serve_dashboard(
        directory / "ws", "--no-demo", env={"RLVISITOR_CACHE": str(directory / "cache")}
    ) as url:
        yield url, directory / "cache"


def test_serve_on_loopback_requires_generated_token(server):
    url, cache = server
    [token_file] = (cache / "tokens").iterdir()
    token = token_file.read_text().strip()
    rejection = get_response(strip_token(url) + "_dash-layout")
    assert rejection.status == 401 and token_file.name in rejection.text and token not in rejection.text
    assert get_response(strip_token(url), {"Authorization": f"Bearer {token}"}).status == 200
    assert get_response(url.replace(token, token[::-1])).status == 401


def test_json_url_takes_appended_paths_without_cookies(server):
    url, _ = server
    assert '"id":"rlvisitor"' in get_response(url + "_dash-layout").text
    navigation = get_response(url + "explore?t=3", {"Accept": "text/html"})
    assert (navigation.status, navigation.headers["Location"]) == (303, "/explore?t=3")


@pytest.mark.parametrize(
    ("headers", "is_secure"),
    [
        ({}, False),
        ({"X-Forwarded-Proto": "http"}, False),
        ({"X-Forwarded-Proto": "https"}, True),
        ({"X-Forwarded-Proto": "https, http"}, True),
        ({"Forwarded": 'for=192.0.2.7;proto="https"'}, True),
    ],
)
def test_cookie_is_secure_behind_tls_proxy(server, headers, is_secure):
    response = get_response(server[0], {"Accept": "text/html", **headers})
    assert ("; Secure" in response.headers["Set-Cookie"]) == is_secure


@posix_only
def test_token_and_job_cache_are_private(server):
    _, cache = server
    assert [get_mode(cache / name) for name in ("tokens", "jobs", "uploads")] == [0o700] * 3
    assert [get_mode(file) for file in (cache / "tokens").iterdir()] == [0o600]


@posix_only
def test_read_only_dashboard_has_separate_token_that_is_not_logged(server, tmp_path):
    url, cache = server
    (tmp_path / "tokens").mkdir()
    for token_file in (cache / "tokens").iterdir():
        token_file.copy_into(tmp_path / "tokens")
    options = ["--workspace", cache.with_name("ws"), "--read-only", "--no-browser", "--port", "0"]
    log_file, variables = tmp_path / "nohup.out", os.environ | {"RLVISITOR_CACHE": str(tmp_path)}
    with (
        log_file.open("w") as log,
        subprocess.Popen([*COMMAND, *options], stdout=log, env=variables) as process,
    ):
        try:
            wait_until(log_file.read_text)
        finally:
            process.terminate()
    token = load_or_create_token(tmp_path / log_file.read_text().split()[-1])
    assert token not in log_file.read_text() and token not in url


def test_truncated_token_file_is_rejected(tmp_path):
    (token_file := tmp_path / "token").write_text("short\n")
    with pytest.raises(VisitorError, match=r"got 5.*Delete the file"):
        load_or_create_token(token_file)


@pytest.mark.skipif(sys.platform != "linux", reason="needs XDG directories")
def test_existing_default_workspace_becomes_private(tmp_path, monkeypatch):
    monkeypatch.delenv("RLVISITOR_WORKSPACE")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    (parent := tmp_path / "rlvisitor").mkdir(0o755)
    assert rlvisitor.Workspace().store.root.parent == parent
    assert get_mode(parent) == 0o700


def test_dashboards_on_one_host_keep_separate_cookies(workspace):
    names = set()
    for token in (TOKEN, TOKEN[::-1]):
        client = rlvisitor.create_app(workspace.store.root, token=token).server.test_client()
        names.add(client.get(f"/?token={token}").headers["Set-Cookie"].partition("=")[0])
    assert len(names) == 2


def test_create_app_refuses_requests_without_token_or_authorize(workspace):
    # A proxy that drops Host sends exactly this: a loopback address, and localhost as the host.
    client = rlvisitor.create_app(workspace.store.root).server.test_client()
    response = client.get("/_dash-layout", environ_base={"REMOTE_ADDR": "127.0.0.1"})
    assert response.status_code == 403 and "RLVISITOR_TOKEN" in response.text
    assert client.get("/health").status_code == 200


def test_create_app_calls_authorize(workspace):
    app = rlvisitor.create_app(workspace.store.root, authorize=lambda: request.remote_user)
    client = app.server.test_client()
    statuses = [client.get("/", environ_base={"REMOTE_USER": name}).status_code for name in ("", "ada")]
    assert statuses == [403, 200]


def test_mount_refuses_requests_without_hook_authorize_or_token(workspace):
    host, blueprint = Flask("host"), Blueprint("admin", "admin")
    blueprint.before_request(lambda: ("Sign in", 401))
    host.register_blueprint(blueprint)
    dash.Dash("other", server=host, url_base_pathname="/other/").layout = dash.html.P()
    rlvisitor.mount(host, "/open/", workspace.store.root)
    rlvisitor.mount(host, "/rl/", workspace.store.root, token=TOKEN)
    client = host.test_client()
    response = client.get("/open/_dash-layout")
    assert response.status_code == 403 and "authorize or token" in response.text
    assert [client.get(path).status_code for path in ("/rl/", f"/rl/token/{TOKEN}/")] == [401, 200]


def test_mount_accepts_hook_that_is_added_later(workspace):
    rlvisitor.mount(host := Flask("host"), "/rl/", workspace.store.root)
    host.before_request(lambda: None if request.args.get("user") else ("Sign in", 401))
    assert [host.test_client().get(f"/rl/?user={name}").status_code for name in ("", "ada")] == [401, 200]


@pytest.mark.parametrize("module", ["flask_principal", "flask_talisman.talisman", "flask_limiter._extension"])
def test_mount_ignores_non_authenticating_extension_hook(workspace, module):
    def run_extension_hook():
        return None

    run_extension_hook.__module__ = module
    rlvisitor.mount(host := Flask("host"), "/rl/", workspace.store.root)
    host.before_request(run_extension_hook)
    assert host.test_client().get("/rl/_dash-layout").status_code == 403
