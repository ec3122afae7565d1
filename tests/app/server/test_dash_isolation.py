"""The dashboard leaves a host's Dash app unaffected. Each private name of Dash is needed by a test here."""

from contextvars import Context

import dash
import pytest
from dash import Input, Output, html
from flask import Flask

import rlvisitor

INLINE_SCRIPT = "function (title) { return 'from the host'; }"


@pytest.fixture
def host():
    return Flask("host")


@pytest.fixture
def host_app(host):
    app = dash.Dash(
        "host", server=host, url_base_pathname="/host/", title="Host", suppress_callback_exceptions=True
    )
    app.layout = html.Div([html.P(id="input"), html.P(id="output")])
    return app


def mount_dashboard(host, workspace):
    return rlvisitor.mount(host, "/rl/", workspace.store.root, authorize=lambda: True)


def call_callback(client, prefix):
    """Call the callback from `input.title` to `output.title`, and return its result."""
    body = {
        "output": "output.title",
        "outputs": {"id": "output", "property": "title"},
        "inputs": [{"id": "input", "property": "title", "value": "text"}],
        "changedPropIds": ["input.title"],
    }
    return client.post(f"{prefix}_dash-update-component", json=body).json["response"]["output"]["title"]


def test_get_app_returns_host_app_outside_dashboard_requests(host, host_app, workspace):
    def get_app_after_request():
        assert (
            mount_dashboard(host, workspace).server.test_client().get("/rl/_dash-layout").status_code == 200
        )
        return dash.get_app()

    # A new context, since the requests of other tests' Dash apps leave their app in the current one.
    assert Context().run(get_app_after_request) is host_app


def test_get_app_returns_dashboard_inside_its_callbacks(host, host_app, workspace):
    dashboard = mount_dashboard(host, workspace)
    dashboard.callback(Output("output", "title"), Input("input", "title"))(lambda _: dash.get_app().title)
    assert Context().run(call_callback, host.test_client(), "/rl/") == "rlvisitor"


def test_relative_path_uses_host_prefix(host, host_app, workspace):
    mount_dashboard(host, workspace)
    assert dash.get_relative_path("/page") == "/host/page"


def test_register_page_uses_host_config(host, host_app, workspace):
    mount_dashboard(host, workspace)
    dash.register_page("host_page", path="/page", layout=html.P())
    assert dash.page_registry.pop("host_page")["title"] == "Host"


@pytest.mark.parametrize("declared", ["before_mount", "after_mount"])
def test_pending_callbacks_go_to_host_app(host, host_app, workspace, declared):
    def declare_callbacks():
        dash.callback(Output("output", "title"), Input("input", "title"))(lambda title: title.upper())
        dash.clientside_callback(INLINE_SCRIPT, Output("output", "lang"), Input("input", "title"))

    if declared == "before_mount":
        declare_callbacks()
    dashboard = mount_dashboard(host, workspace)
    if declared == "after_mount":
        declare_callbacks()
    # This bypasses the host's hooks, so that the dashboard gets its first request before the host's app.
    assert INLINE_SCRIPT not in dashboard.server.test_client().get("/rl/").text
    client = host.test_client()
    # Dash leaves `host_app` in the context of these requests, where later tests would find it.
    context = Context()
    assert INLINE_SCRIPT in context.run(client.get, "/host/").text
    dependencies = context.run(client.get, "/host/_dash-dependencies").json
    assert {callback["output"] for callback in dependencies} == {"output.title", "output.lang"}
    assert context.run(call_callback, client, "/host/") == "TEXT"
