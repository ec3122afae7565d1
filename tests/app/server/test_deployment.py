import json
import logging
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import dash
import pytest
from flask import Flask, abort, redirect, request
from werkzeug.test import Client

import rlvisitor
from rlvisitor import VisitorError
from rlvisitor.analysis.core.catalog import AgentNotes
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.requests import PolicyDiffRequest, RecordRequest
from rlvisitor.app.jobs.supervisor import run_queued_jobs
from rlvisitor.app.runtime.process_pool import PersistentWorker
from rlvisitor.app.settings import Settings
from rlvisitor.app.workflows.explore.agent_notes import update_agent_notes
from rlvisitor.app.workflows.explore.labels import Labels, hash_label
from rlvisitor.app.workflows.recording.options import RecordOptions
from tests.support.browser import serve_dashboard, strip_token
from tests.support.envs import Corridor, move_right

TOKEN = "sixteen-letters-or-more"
REMOTE_CLIENT = {"REMOTE_ADDR": "192.0.2.7"}


@pytest.fixture
def episode_id(workspace):
    return workspace.record(move_right, Corridor, episodes=1)[0].episodes[0].id


def create_open_client(workspace, **settings):
    return rlvisitor.create_app(workspace.store.root, authorize=lambda: True, **settings).server.test_client()


def iter_routes(app):
    """Yield a method and a matching path for each URL rule. The path need not name an existing item."""
    for rule in app.server.url_map.iter_rules():
        path = re.sub(r"<[^>]+>", "1", re.sub(r"<any\((\w+)[^>]+>", r"\1", rule.rule))
        yield ("POST" if "POST" in rule.methods else "GET"), path


@pytest.mark.parametrize("mechanism", ["before_request", "authorize"])
def test_host_login_covers_every_route(workspace, episode_id, mechanism):
    def require_login():
        return None if request.args.get("user") else abort(401)

    host = Flask("host")
    if mechanism == "before_request":
        host.before_request(require_login)
    authorize = (lambda: require_login() or True) if mechanism == "authorize" else None
    app, client = rlvisitor.mount(host, "rl", workspace.store.root, authorize=authorize), host.test_client()
    assert {client.open(path, method=method).status_code for method, path in iter_routes(app)} == {401}
    for path in (
        "explore",
        "_dash-layout",
        "assets/css/app.css",
        f"media/frame/{episode_id}/0.png",
        "health",
    ):
        assert client.get(f"/rl/{path}?user=a", environ_base=REMOTE_CLIENT).status_code == 200


@pytest.mark.parametrize(
    ("authorize_result", "expected_status"),
    [(None, 403), (False, 403), ("ada", 200), (("No", 401), 401), (redirect("/in"), 302)],
)
def test_authorize_result_sets_status(workspace, authorize_result, expected_status):
    rlvisitor.mount(host := Flask("host"), "/rl/", workspace.store.root, authorize=lambda: authorize_result)
    assert host.test_client().get("/rl/").status_code == expected_status


def test_mount_preserves_host_routes_errors_logging_and_dash_app(workspace, episode_id, tmp_path):
    host = Flask("host")
    host.add_url_rule("/", "home", lambda: "home")
    host.register_error_handler(404, lambda error: ("the host's own", 404))
    # A hook that reads every body, as a request log would.
    host.before_request(lambda: setattr(request, "logged", request.get_data()))
    other_app = dash.Dash("other", server=host, url_base_pathname="/other/")
    other_app.layout = dash.html.Div([dash.html.P(id="a"), dash.html.P(id="b")])
    dash.callback(dash.Output("b", "title"), dash.Input("a", "title"))(lambda title: title)

    def get_logging_state():
        return [
            (logger.level, [*logger.handlers])
            for logger in map(logging.getLogger, (None, "dash.dash", "host"))
        ]

    before = (
        get_logging_state(),
        repr(host.error_handler_spec),
        repr(host.before_request_funcs),
        {**host.config},
    )
    rlvisitor.mount(host, "/one/", workspace.store.root)
    rlvisitor.mount(host, "/two/", tmp_path / "second", demo=False)
    assert (
        get_logging_state(),
        repr(host.error_handler_spec),
        repr(host.before_request_funcs),
        host.config,
    ) == before
    assert (dash.get_app(), dash.get_relative_path("/x")) == (other_app, "/other/x")
    client = host.test_client()
    assert [client.get(path).text for path in ("/", "/nowhere")] == ["home", "the host's own"]
    assert [client.get(f"/{name}/media/frame/{episode_id}/0.png").status_code for name in ("one", "two")] == [
        200,
        404,
    ]
    outputs = {
        name: {callback["output"] for callback in client.get(f"/{name}/_dash-dependencies").json}
        for name in ("one", "other")
    }
    assert outputs["other"] == {"b.title"} and "b.title" not in outputs["one"]
    client.get("/one/")
    assert dash.get_app() is other_app
    response = client.post(
        "/one/media/upload?name=a.csv", data=b"x,y", content_type="application/octet-stream"
    )
    assert Path(response.json["path"]).read_bytes() == b"x,y"
    # The host may itself be served under a path.
    page = Client(host).get("/one/", base_url="http://localhost/intranet").text
    assert {link.split("/")[1] for link in re.findall(r'(?:src|href)="([^"]+)"', page)} == {"intranet"}


def test_cross_site_requests_are_rejected(workspace):
    client = create_open_client(workspace)
    assert client.get("/").status_code == 200
    assert (
        client.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}).status_code
        == 200
    )
    for options in (
        {"headers": {"Origin": "http://localhost:9"}},
        {"headers": {"Origin": "null"}},
        {"headers": {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"}},
    ):
        assert client.get("/_dash-layout", **options).status_code == 403
    assert client.get("/health", environ_base=REMOTE_CLIENT).json == {"status": "ok"}


def test_token_protects_every_route_and_is_removed_from_url(workspace):
    app = rlvisitor.create_app(workspace.store.root, token=TOKEN, prefix="rl")
    client = app.server.test_client()
    statuses = {path: client.open(path, method=method).status_code for method, path in iter_routes(app)}
    assert {path for path, status in statuses.items() if status != 401} == {"/rl/health"}
    assert "not the token" in client.get("/rl/?token=wröng").text
    assert client.get("/rl/", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
    assert client.get(f"/rl/explore?t=3&token={TOKEN}").location == "/rl/explore?t=3"
    assert client.get("/rl/_dash-layout").status_code == 200
    assert app.server.test_client().post("/rl/", data={"token": TOKEN}).status_code == 303


def test_serve_on_all_interfaces_generates_token(workspace):
    with serve_dashboard(workspace.store.root, "--no-demo", "--host", "0.0.0.0") as url:
        address, token = strip_token(url), url.split("/")[-2]
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(address)
        authorized_request = urllib.request.Request(address, headers={"Authorization": f"Bearer {token}"})
        assert urllib.request.urlopen(authorized_request).status == 200


def test_prefix_is_full_path_and_ignores_dash_variables(workspace, monkeypatch):
    monkeypatch.setenv("DASH_URL_BASE_PATHNAME", "/another/")
    monkeypatch.setenv("DASH_ASSETS_EXTERNAL_PATH", "/elsewhere/")
    monkeypatch.setenv("DASH_MCP_ENABLED", "true")
    client = create_open_client(workspace, prefix="/a/rl/")
    assert 'href="/a/rl/assets/' in client.get("/a/rl/").text
    assert "_mcp" not in str(client.application.url_map)
    assert client.get("/rl/_dash-layout", base_url="http://localhost/a").json["props"]["id"] == "rlvisitor"


def test_read_only_report_stores_no_embedding(workspace, episode_id, monkeypatch):
    monkeypatch.setattr(PersistentWorker, "__call__", lambda self, function, *arguments: function(*arguments))
    client = create_open_client(workspace, read_only=True)
    assert "no map to draw" in client.get("/media/report.html").text
    assert workspace.maps() == []


def test_embedding_update_retries_full_queue_but_not_cancellation(workspace, episode_id, monkeypatch):
    first_context, second_context = (
        DashboardContext(Settings(workspace=workspace.store.root)) for _ in range(2)
    )
    embedded_steps = first_context.workspace_cache.find_embedded_steps("", "")
    with monkeypatch.context() as patch:
        patch.setattr("rlvisitor.app.jobs.job_queue.MAX_ACTIVE_JOBS", 0)
        assert first_context.embedding_updates.schedule_update(embedded_steps)
    assert first_context.embedding_updates.schedule_update(embedded_steps)
    [job] = first_context.job_queue.list_jobs()
    first_context.cancel_job(job.id)
    assert not second_context.embedding_updates.schedule_update(embedded_steps)
    first_context.job_queue.allow_retries()
    assert second_context.embedding_updates.schedule_update(embedded_steps)


def test_upload_size_and_job_timeout_are_enforced(workspace, run):
    limits = {"max_upload_mb": 1, "max_job_minutes": 1e-4}
    client = create_open_client(workspace, **limits)

    def upload_bytes(size):
        return client.post(
            "/media/upload?name=a.csv", data=bytes(size), content_type="application/octet-stream"
        ).json

    assert (
        "over 1 MB: it has 1,048,577 bytes, and max_upload_mb allows 1,048,576"
        in upload_bytes(2**20 + 1)["error"]
    )
    assert ["error" in upload_bytes(2**20) for _ in range(6)] == [False] * 5 + [True]
    job_queue = DashboardContext(Settings(workspace=workspace.store.root, **limits)).job_queue
    job = job_queue.submit(RecordRequest(sources=(str(run),), options=RecordOptions(episodes=1000)), "")
    run_queued_jobs(job_queue, workspace.store.root)
    assert "max_job_minutes=0.0001" in job_queue.get(job.id).message


def test_cancelled_on_demand_job_is_not_resubmitted_by_another_process(workspace):
    first_context, second_context = (
        DashboardContext(Settings(workspace=workspace.store.root)) for _ in range(2)
    )
    request = PolicyDiffRequest(env_key="Corridor")
    job = first_context.on_demand_jobs.ensure(request, "")
    assert [
        context.job_queue.claim_supervisor_start([job]) for context in (first_context, second_context)
    ] == [True, False]
    first_context.cancel_job(job.id)
    first_context.job_queue.dismiss(job.id)
    assert second_context.on_demand_jobs.ensure(request, "").state == "cancelled"
    first_context.job_queue.allow_retries()
    assert second_context.on_demand_jobs.ensure(request, "").state == "queued"


def test_unexpected_error_response_has_no_traceback(workspace, episode_id, monkeypatch):
    monkeypatch.setenv("FLASK_DEBUG", "1")
    monkeypatch.setattr("rlvisitor.app.server.routes.media.encode_png", lambda image: 1 / 0)
    rlvisitor.mount(host := Flask("host"), "/rl/", workspace.store.root, authorize=lambda: True)
    response = host.test_client().get(f"/rl/media/frame/{episode_id}/0.png")
    assert (response.status_code, response.json) == (500, {"error": "ZeroDivisionError: division by zero"})


def test_stale_edit_is_rejected(workspace, episode_id):
    ada, bo = (Labels(workspace.store, name) for name in ("Ada", "Bo"))
    ada.add("stuck", {episode_id: [(0, 2)]}, "first")
    label_hash, revision = hash_label(*bo), bo.repository.get_revision()
    ada.edit("stuck", note="second", expected_hash=label_hash)
    for change in (
        lambda: bo.edit("stuck", note="mine", expected_hash=label_hash),
        lambda: bo.delete("stuck", label_hash),
        lambda: ada.undo(revision),
        bo.undo,
    ):
        with pytest.raises(VisitorError, match=r"changed|Only Ada"):
            change()
    bo.add("stuck", {episode_id: [(5, 6)]})
    assert [(label.note, label.step_count, label.authors) for label in ada] == [("second", 3, ("Ada", "Bo"))]

    [agent], empty_notes = workspace.agents(), AgentNotes()
    update_agent_notes(workspace.store, agent.id, "hers", author="Ada", expected_notes=empty_notes)
    with pytest.raises(VisitorError, match="hers"):
        update_agent_notes(workspace.store, agent.id, "his", author="Bo", expected_notes=empty_notes)
    update_agent_notes(workspace.store, agent.id, tags=["best"], author="Bo", expected_notes=empty_notes)
    assert workspace.agents()[0].notes == AgentNotes(
        description="hers", tags=("best",), authors=("Ada", "Bo")
    )


def test_server_reads_while_another_process_writes(workspace, episode_id):
    script = (
        "import sys, rlvisitor; from tests.support.envs import *; ws = rlvisitor.Workspace(sys.argv[1])\n"
        "for n in range(12):\n"
        "    [agent] = ws.record(move_right, Corridor, episodes=4, name=str(n))\n"
        "    ws.labels.add(str(n), {agent.episodes[0].id: [(0, 1)]})\n"
        "    n % 2 and ws.delete(agent.id)"
    )
    client, responses = create_open_client(workspace), set()
    with subprocess.Popen([sys.executable, "-c", script, workspace.store.root]) as writer:
        while writer.poll() is None:
            responses.add(client.get(f"/media/steps/{episode_id}/0").text)
    assert writer.returncode == 0
    assert {json.loads(response).get("error") for response in responses} == {None}
    assert len(client.get("/media/steps.csv").text.splitlines()) == 1 + 10 * (1 + 6 * 4)


def test_large_workspace_throttles_new_episodes_but_not_deletions(workspace, monkeypatch):
    for name, value in (("THROTTLE_MIN_STEPS", 1), ("RELOAD_SECONDS_PER_STEP", 1e6)):
        monkeypatch.setattr(f"rlvisitor.app.workflows.explore.workspace_cache.{name}", value)
    first_id, second_id, third_id = (
        info.id for info in workspace.record(move_right, Corridor, episodes=3)[0].episodes
    )
    episode_file = workspace.store.pop_episode_file(third_id)
    workspace_cache = DashboardContext(Settings(workspace=workspace.store.root)).workspace_cache

    def get_cached_state():
        return [
            info.id for info in workspace_cache.get_catalog().agents[0].episodes
        ], workspace_cache.is_stale

    assert get_cached_state() == ([first_id, second_id], False)
    workspace.store.add_episode_file(third_id, episode_file)
    assert get_cached_state() == ([first_id, second_id], True)
    workspace.delete(first_id)
    assert get_cached_state() == ([second_id, third_id], False)
