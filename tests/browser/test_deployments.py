"""The deployments of docs/deployment.md, using its configuration files."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import serve_dashboard, strip_token, wait_for_render
from tests.support.envs import create_linear_policy
from tests.support.files import snapshot_directory
from tests.support.installation import ROOT, install_package

MARKUP = "<img src=x onerror=alert(1)>=<b>%{x}"
NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def run_server_process(command, port, **popen_options):
    """Start `command`, and wait until it listens on `port`."""
    with subprocess.Popen([*map(str, command)], **popen_options) as process:
        try:
            while True:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                assert process.poll() is None
                time.sleep(0.1)
            yield
        finally:
            process.terminate()


@pytest.fixture
def embedded_workspace(workspace):
    for name, weights in ((MARKUP, (0, 0.5, 3, 1)), ("weak", (0, 0, 1, 0))):
        workspace.record(
            create_linear_policy(*weights),
            "CartPole-v1",
            episodes=2,
            max_steps=40,
            outputs="logits",
            name=name,
            draw_now=True,
        )
    workspace.embed(method="pca")
    return workspace


def visit_every_page(page, url):
    for name, selector in (
        ("runs", "#run-table .member-row"),
        ("diagnose", "#diagnosis .notice"),
        ("compare", ".track[data-t]"),
        ("highlights", ".clip img"),
        ("outcomes", "#outcome-results img"),
        ("trees", "#tree .notice"),
        ("teach", "#session .notice"),
        ("agents", ".agent-link"),
        ("explore", "#step-detail[data-t]"),
    ):
        page.click(f"nav [data-page={name}]")
        expect(page.locator(selector).first).to_be_attached()
        assert page.url.startswith(strip_token(url) + name)
        expect(page.locator("img[src=x]")).to_have_count(0)
    wait_for_render(page)


def test_flask_intranet_example_runs_from_wheel(page, embedded_workspace, wheel, tmp_path):
    python, port = install_package(wheel, tmp_path / "env") / "python", find_free_port()
    (site_directory := tmp_path / "site").mkdir()
    shutil.copy(ROOT / "examples/flask_intranet.py", site_directory / "app.py")
    env = os.environ | {
        "INTRANET_PASSWORD": "sesame",
        "RLVISITOR_WORKSPACE": str(embedded_workspace.store.root),
    }
    url, requested_urls = f"http://127.0.0.1:{port}/rl/", []
    with run_server_process(
        [python, "-m", "flask", "run", "-p", port],
        port,
        cwd=site_directory,
        env=env,
        stderr=subprocess.DEVNULL,
    ):
        page.goto(url + "explore")
        page.fill("[name=name]", "Ada")
        page.fill("[name=password]", "sesame")
        page.click("text=Sign in")
        page.wait_for_selector("h1")
        page.on("request", lambda request: requested_urls.append(request.url))
        page.click("text=Reinforcement learning")
        visit_every_page(page, url)

        page.keyboard.press("l")
        page.fill("#label-name", MARKUP)
        page.click("#label-save")
        page.click("summary:text('Labels')")
        page.click("#label-list .square")
        expect(page.locator("#label-title")).to_have_text("Edit the label by Ada")
        embedded_workspace.labels.edit(MARKUP, note="from elsewhere")
        page.fill("#label-note", "mine")
        page.click("#label-save")
        expect(page.locator("#label-error")).to_contain_text("Someone has changed")
        page.click("#label-cancel")
        assert [(label.note, label.authors) for label in embedded_workspace.labels] == [
            ("from elsewhere", ("Ada",))
        ]
        page.select_option("[data-view=colour]", "label")
        expect(page.locator("#map .annotation-text").last).to_have_text(MARKUP)

        page.click("nav [data-page=agents]")
        page.fill("#record-source", str(tmp_path))
        page.click("#record-submit")
        expect(page.locator("#record-error")).to_contain_text("--folder")
        (tmp_path / "mine.csv").write_text("episode,x,action,reward\n0,1,0,1\n0,2,1,1\n")
        with page.expect_file_chooser() as chooser:
            page.click("[data-upload]")
        chooser.value.set_files(tmp_path / "mine.csv")
        page.click("#import-submit")
        expect(page.locator(".agent-link")).to_have_count(3, timeout=60_000)
    assert [
        requested_url
        for requested_url in requested_urls
        if not requested_url.startswith((url, "data:", "blob:"))
    ] == []


@pytest.mark.skipif(not NGINX, reason="needs nginx")
def test_gunicorn_behind_nginx(page, embedded_workspace, tmp_path):
    def read_code_block(language):
        text = (ROOT / "docs/deployment.md").read_text(encoding="utf-8")
        code = re.search(rf"```{language}\n(.*?)```", text, re.S)[1]
        return code.replace("8050", str(gunicorn_port)).replace("/srv/rl", str(tmp_path))

    gunicorn_port, nginx_port, token = find_free_port(), find_free_port(), "sixteen-letters-or-more"
    (tmp_path / "runs").mkdir()
    (tmp_path / "rlvisitor.toml").write_text(read_code_block("toml"))
    temp_path_directives = "".join(
        f"{kind}_temp_path {tmp_path};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; events {{}}"
        f"http {{ access_log off; {temp_path_directives} "
        f"server {{ listen 127.0.0.1:{nginx_port}; {read_code_block('nginx')} }} }}"
    )
    [command] = [line for line in read_code_block("sh").splitlines() if line.startswith("gunicorn")]
    env = {name: value for name, value in os.environ.items() if name != "RLVISITOR_WORKSPACE"}
    env |= {"RLVISITOR_CONFIG": str(tmp_path / "rlvisitor.toml"), "RLVISITOR_TOKEN": token}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    url = f"http://127.0.0.1:{nginx_port}/rl/"
    with (
        run_server_process(["sh", "-c", f"exec {command}"], gunicorn_port, cwd=tmp_path, env=env),
        run_server_process([NGINX, "-e", "stderr", "-c", tmp_path / "nginx.conf"], nginx_port),
    ):
        assert [page.request.get(url + path).status for path in ("health", "explore")] == [200, 401]
        page.goto(f"{url}agents?token={token}")
        assert page.url == url + "agents"
        page.fill("#record-source", embedded_workspace.agents()[1].id)
        page.fill("#record-episodes", "3")
        page.click("#record-submit")
        expect(page.locator(".job")).to_contain_text("1 agent with 3 episodes", timeout=60_000)
        page.click(".job >> text=Open")
        expect(page.locator("#step-detail[data-t]")).to_be_attached()
        page.click("summary:text('Export')")
        with page.expect_download() as download:
            page.click("[data-export='steps.csv']")
        assert len(download.value.path().read_text().splitlines()) == 1 + sum(
            agent.steps for agent in embedded_workspace.agents()
        )


def test_read_only_dashboard_renders_every_page_without_writing(page, embedded_workspace):
    def snapshot_stored_files():
        return {
            path: data
            for path, data in snapshot_directory(embedded_workspace.store.root).items()
            if "derived" not in path.parts
        }

    before, [agent, _] = snapshot_stored_files(), embedded_workspace.agents()
    with serve_dashboard(embedded_workspace.store.root, "--read-only") as url:
        page.goto(url)
        visit_every_page(page, url)
        expect(page.locator(".glyph > div").first).to_be_visible()
        expect(page.locator(".if-writable:visible")).to_have_count(0)
        page.keyboard.press("l")
        expect(page.locator("#label-error")).to_contain_text("read-only")
        page.fill("#label-name", "mine")
        page.click("#label-save")
        expect(page.locator("#label-error")).to_contain_text("read-only")
        page.click("#label-cancel")
        expect(page.locator("[data-sidebar=toggle]")).to_be_hidden()
        # Send the requests of the hidden buttons.
        page.evaluate("rlvisitor.setProps('demo-request', { data: { name: 'seaquest' } })")
        expect(page.locator("#record-error")).to_contain_text("read-only")
        page.evaluate(
            f"rlvisitor.setProps('delete-request', {{ data: {{ ids: ['{agent.id}'], title: '' }} }})"
        )
        page.click("#delete-confirm")
        expect(page.locator("#delete-prompt")).to_contain_text("read-only")
        page.click("#delete-cancel")
        expect(page.locator("#delete-prompt")).to_be_hidden()
    assert snapshot_stored_files() == before
