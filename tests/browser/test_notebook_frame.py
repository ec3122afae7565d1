"""The frame of `Workspace.show`, in a page of another site."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.support.envs import Corridor, move_right


@pytest.fixture
def notebook_url(workspace, tmp_path):
    """The URL, on localhost, of a page with the output of `show`, whose server is on 127.0.0.1."""
    workspace.record(move_right, Corridor(6), episodes=2)
    workspace.embed(method="pca")
    (tmp_path / "index.html").write_text(workspace.show()._render_frame())
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://localhost:{server.server_port}/"
        server.shutdown()
    workspace.close_dashboard()


def test_selection_reaches_python_and_survives_reload(browser, workspace, notebook_url):
    with browser.new_page() as page, browser.new_page() as other_page:
        page.goto(notebook_url)
        frame = page.frame_locator("iframe")
        frame.locator("#map-stage[data-drawn]").wait_for()
        with page.expect_response(
            lambda response: "/view/" in response.url and "where=" in response.request.post_data
        ):
            frame.locator("body").evaluate("() => rlvisitor.setParams({ where: 't > 3' })")
        selection = workspace.selection()
        assert selection.steps["t"].tolist() == [4, 5, 4, 5]

        page.reload()
        expect(frame.locator("#selection-count")).to_contain_text("4 of 12 steps")
        other_page.goto(notebook_url)
        expect(other_page.frame_locator("iframe").locator("main")).to_contain_text("another browser")
