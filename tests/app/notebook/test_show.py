"""`Workspace.show` and its server, over HTTP."""

import json
import socket
from urllib.error import HTTPError
from urllib.parse import parse_qs, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import pandas as pd
import pytest

from rlvisitor import VisitorError, Workspace
from rlvisitor.app.notebook.links import resolve_link
from rlvisitor.app.notebook.servers import find_server


def send_request(url, body=None, **headers):
    request = Request(url, None if body is None else json.dumps(body).encode(), headers)
    try:
        response = build_opener(ProxyHandler({})).open(request, timeout=60)
    except HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode(), response.headers


def get_prefix_url(view):
    return view.url.rpartition("view/")[0]


def test_show_prints_address_and_reuses_server(recorded, capsys):
    first, second = recorded.show(), Workspace(recorded.store.root).show("agents")
    assert capsys.readouterr().out.split("\n")[:2] == [
        f"The dashboard is at {view.url}" for view in (first, second)
    ]
    assert get_prefix_url(first) == get_prefix_url(second)
    assert urlsplit(first.url).hostname == "127.0.0.1"
    with pytest.raises(VisitorError, match="running with read_only=False, got True"):
        recorded.show(read_only=True)


def test_dashboard_needs_token_and_sets_no_cookie(recorded):
    view = recorded.show()
    prefix_url, origin = get_prefix_url(view), f"http://{urlsplit(view.url).netloc}"
    status, _, headers = send_request(f"{prefix_url}explore")
    assert (status, headers["Referrer-Policy"]) == (200, "same-origin")
    assert "Set-Cookie" not in headers and "Content-Security-Policy" not in headers
    token = urlsplit(prefix_url).path.strip("/")
    assert token not in repr(view) + view.link
    for path in (
        "",
        "explore",
        "media/steps.csv",
        f"{token[:-1]}/media/steps.csv",
        "open/x/../media/steps.csv",
    ):
        status, text, _ = send_request(f"{origin}/{path}")
        assert status == (200 if path.startswith("open/") else 403)
        assert token not in text and "episode" not in text
    assert send_request(f"{prefix_url}media/steps.csv", Origin="http://localhost:8888")[0] == 403


def test_only_first_browser_can_use_ticket(recorded):
    view, server = recorded.show(), find_server(recorded.store.root)
    ticket_url = server.get_ticket_url([*server.views.values()][-1])
    assert send_request(f"{ticket_url}0", {"key": "a" * 16})[0] == 403
    assert send_request(ticket_url, {"key": ""})[0] == 400
    for _ in range(2):
        assert send_request(ticket_url, {"key": "a" * 16})[:2] == (200, urlsplit(view.url).path)
    assert send_request(ticket_url, {"key": "b" * 16})[0] == 403


def test_each_view_has_its_own_selection(recorded, tmp_path):
    episode_id = recorded.agents()[0].episodes[1].id
    first, second = recorded.show(), recorded.show("where=t == 5")
    assert recorded.selection().steps["t"].tolist() == [5] * 6
    send_request(f"{first.url}?used=false", {"link": f"?where=t+%3C+2&episode={episode_id}&t=4"})
    assert recorded.selection().link == second.link
    send_request(f"{first.url}?used=true", {"link": "agents?"})
    selection = recorded.selection()
    assert (first.link, selection.episode, selection.t) == ("agents?", episode_id, 4)
    assert selection.steps["t"].tolist() == [0, 1] * 6
    query = selection.link.partition("?")[2]
    (path := tmp_path / "steps.csv").write_text(
        send_request(f"{get_prefix_url(first)}media/steps.csv?{query}")[1]
    )
    columns = ["episode", "t", "reward"]
    pd.testing.assert_frame_equal(pd.read_csv(path)[columns], selection.steps[columns], check_dtype=False)
    with pytest.raises(VisitorError, match="has not displayed the Explore page"):
        recorded.show("runs").selection()
    assert recorded.selection().link == selection.link


def test_reported_link_stays_text(recorded):
    view = recorded.show()
    assert send_request(view.url, {"link": 3})[0] == 400
    send_request(view.url, {"link": "explore?where=</script><b>"})
    assert send_request(view.url)[1].count("</script>") == 1


def test_hub_proxy_path_and_close(workspace, monkeypatch):
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/a@b%20c/")
    view = workspace.show()
    port = find_server(workspace.store.root).port
    base_path = f"/user/a@b%20c/proxy/{port}"
    try:
        assert view.url.startswith(f"{base_path}/")
        for path in (get_prefix_url(view), get_prefix_url(view).removeprefix(base_path)):
            status, text, _ = send_request(f"http://127.0.0.1:{port}{path}agents")
            assert status == 200 and f'src="{get_prefix_url(view)}assets/js/main.mjs' in text
    finally:
        view.close()
    socket.create_server(("127.0.0.1", port)).close()
    assert not workspace.store.exists
    with pytest.raises(VisitorError, match="no open view"):
        workspace.selection()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "explor"}, "target must be a page.*got 'explor'"),
        ({"height": "100%"}, "height must be an integer"),
        ({"port": 70_000}, "port"),
        ({"proxy_url": "javascript:alert(1)"}, "proxy_url must be"),
        ({"proxy_url": "//host/"}, "proxy_url must be"),
        ({"proxy_url": "/a/../b"}, "proxy_url must be"),
        ({"hieght": 1}, "Did you mean 'height'"),
    ],
)
def test_invalid_argument_starts_no_server(workspace, options, message):
    with pytest.raises(VisitorError, match=message):
        workspace.show(**options)
    assert find_server(workspace.store.root) is None


def test_resolve_link(recorded):
    catalog = recorded.store.load_catalog()
    agent, env = catalog.agents[0], catalog.environments[0].key

    def resolve(target, agent=None):
        page, _, query = resolve_link(catalog, target, agent).partition("?")
        return page, {key: value for key, [value] in parse_qs(query).items()}

    assert resolve("http://host/rl/teach/correct?token=secret&t=3") == ("teach/correct", {"t": "3"})
    assert resolve("http://host:8050/") == resolve(None) == ("explore", {})
    assert resolve("compare?a=x&b=y", agent) == ("compare", {"env": env, "a": agent.id, "b": "y"})
    assert resolve(agent) == ("explore", {"env": env, "focus": f"agent:{agent.id}", "open": agent.id})
    assert resolve(agent.episodes[2])[1]["episode"] == agent.episodes[2].id
    with pytest.raises(VisitorError, match="agent applies only"):
        resolve("trees", agent)
