"""The import dialog's options for episode boundaries, and the warnings that follow an import."""

import numpy as np
from playwright.sync_api import expect

from tests.support.browser import serve_dashboard, wait_for_render


def test_dialog_resolves_ambiguous_files_and_shows_warnings(page, workspace, tmp_path):
    def open_dialog(name):
        page.fill("#import-path", str(tmp_path / name))
        page.click("#import-open")
        expect(page.locator("#import-title")).to_have_text(f"Import {name}")

    np.savez(tmp_path / "demos.npz", obs=np.arange(24.0).reshape(3, 4, 2), actions=np.zeros((3, 4, 1), int))
    (tmp_path / "walk.csv").write_text("x,y,game_over\n0,1,0\n1,2,0\n2,2,1\n")
    with serve_dashboard(workspace.store.root, "--no-demo", "--folder", str(tmp_path)) as url:
        page.goto(url + "agents")
        open_dialog("demos.npz")
        page.select_option("#import-time_axis", "1")
        page.fill("#import-step_limit", "2")
        page.click("#import-submit")
        expect(page.locator(".job", has_text="demos.npz")).to_contain_text("1 agent with 6 episodes")
        open_dialog("walk.csv")
        expect(page.locator("#import-time_axis")).to_be_hidden()
        page.select_option("#import-episode", "none")
        page.click("#import-submit")
        job = page.locator(".job", has_text="Import walk.csv")
        # A single episode was requested, so the only warning is about the unused flag.
        expect(job.locator("p")).to_have_text(
            "1 agent with 1 episode. walk.csv: Named like an end flag, but not used as one: game_over. "
            "To use one, pass --done."
        )
        job.get_by_text("Open").click()
        wait_for_render(page)
        page.click(".agent-card .square")
        expect(page.locator(".pipeline")).to_contain_text("not used as one: game_over")
