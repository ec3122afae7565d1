from playwright.sync_api import expect

from tests.support.browser import serve_dashboard, wait_for_render
from tests.support.envs import Corridor


def test_label_add_filter_rename_undo_and_import(page, workspace):
    actions = iter([1] * 10 + [0] * 30 + [1] * 10)
    [agent] = workspace.record(lambda _: next(actions), Corridor(20), episodes=1)
    workspace.embed(method="columns", x="obs_0", y="obs_1")
    assert [cluster.steps for cluster in workspace.clusters()] == [{agent.episodes[0].id: ((10, 41),)}]

    def submit_label_name(name):
        page.fill("#label-name", name)
        page.keyboard.press("Enter")
        expect(page.locator("#label-name")).to_have_count(0)

    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "explore?colour=st-dbscan")
        page.click("#map .annotation-text-g")
        expect(page.locator("#selection-count")).to_have_text("31 of 50 steps")
        expect(page.locator("#contrast")).to_contain_text("97% against 0%")
        page.click("text=Label these steps")
        submit_label_name("<i>waiting</i>")
        page.click("[data-role=clear]")
        wait_for_render(page)
        page.keyboard.press("l")
        expect(page.locator("#label-title")).to_have_text("Label 1 step")
        submit_label_name("first")
        assert [label.step_count for label in workspace.labels] == [31, 1]

        workspace.embed(method="pca")
        page.goto(url + "explore?colour=label")
        expect(page.locator("#map .annotation-text", has_text="<i>waiting</i>")).to_have_count(1)
        plot = "document.querySelector('#reward .js-plotly-plot')"
        band = f"{plot}.calcdata.find((points) => points[0].trace.name === 'first')"
        wait_for_render(page)
        assert page.evaluate(f"{band}.slice(0, 2).map((point) => point.x)") == [-0.5, 0.5]
        page.click("#legend >> text=<i>waiting</i>")
        page.click("#selection >> text=Filter")
        expect(page.locator("#map-status")).to_contain_text("31 states in view")

        page.click("summary:text('Labels')")
        page.click("[aria-label='Edit first']")
        submit_label_name("start")
        expect(page.locator("#label-list")).to_contain_text("start1")
        if not page.locator("#label-list").is_visible():
            page.click("summary:text('Labels')")
        expect(page.locator("#label-undo")).to_contain_text("rename 'first' to 'start'")
        page.click("#label-undo button")
        expect(page.locator("#label-list")).to_contain_text("first1")

        with page.expect_download() as download:
            page.click("a[download='labels.json']")
        for label in list(workspace.labels):
            workspace.labels.delete(label.name)
        expect(page.locator("#label-list")).not_to_contain_text("first")
        upload = {
            "name": "labels.json",
            "mimeType": "application/json",
            "buffer": download.value.path().read_bytes(),
        }
        page.set_input_files("#label-upload input", upload)
        expect(page.locator("#label-list")).to_contain_text("first1")
