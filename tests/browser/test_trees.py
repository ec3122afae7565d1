from playwright.sync_api import expect

from tests.support.browser import serve_dashboard, wait_for_render


def test_stop_training_then_replay_export_and_select_leaf(page, workspace):
    with serve_dashboard(workspace.store.root, "--no-demo") as url:
        page.goto(url + "trees")
        expect(page.locator("#tree")).to_contain_text("No trees yet")
        page.fill("#tree-leaves", "1")
        page.click("#tree-submit")
        expect(page.locator("#tree-error")).to_contain_text("must be from 2 to 256")
        for name, text in (("env", "Pendulum-v1"), ("leaves", "6"), ("steps", "900000000")):
            page.fill(f"#tree-{name}", text)
        page.click("#tree-submit")
        expect(page.locator("#tree-work .js-line").first).to_be_attached(timeout=60_000)
        page.click("text=Stop, and save the best")
        expect(page.locator("#tree-work")).to_contain_text("Saved a tree of")
        [agent] = workspace.agents()
        workspace.embed(method="pca")
        leaves = workspace.steps()["info_leaf"].astype(int)
        expect(page.locator(".leaf")).to_have_count(len(workspace.show_tree(agent.id).tree.leaves))

        expect(page.locator(".track")).to_have_attribute("data-episode", agent.episodes[0].id)
        page.locator("#time-slider input").fill("37")
        expect(page.locator(".track")).to_have_attribute("data-t", "37")
        expect(page.locator(".active > .leaf")).to_have_attribute("data-leaf", str(leaves[37]))
        with page.expect_download() as download:
            page.click("#tree >> text=Python")
        assert download.value.path().read_text() == workspace.show_tree(agent.id).as_python()
        page.click(".active > .leaf")
        expect(page.locator("#selection-count")).to_have_text(
            f"{(leaves == leaves[37]).sum():,} of 2,000 steps"
        )
        wait_for_render(page)
        page.go_back()
        expect(page.locator(".track")).to_have_attribute("data-t", "37")
