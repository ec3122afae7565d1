from playwright.sync_api import expect

from tests.support.browser import serve_dashboard
from tests.support.checked_run import add_regressing_run

CHECK_TEXT = '[[check]]\nname = "<b>long</b>"\nmetric = "mean_return"\nmin = 10\n'
JOB_TIMEOUT_MILLISECONDS = 90_000


def test_finding_becomes_a_check_that_is_edited_run_deleted_and_restored(page, workspace):
    add_regressing_run(workspace)
    path = workspace.store.root / "checks.toml"
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "agents")
        page.locator("[data-kind=regression] .add-check").click()
        page.get_by_text("Open the checks").click()
        card = page.locator(".check-card")
        expect(card).to_have_attribute("data-status", "failed", timeout=JOB_TIMEOUT_MILLISECONDS)
        assert "explore?" in card.locator(".check-violation").first.get_attribute("href")
        stored_text = path.read_text()

        page.get_by_text("Edit file").click()
        expect(page.locator("#check-text")).to_have_value(stored_text)
        for text, message in (
            (CHECK_TEXT + "mn = 1", "line 5: There is no key 'mn'"),
            ('paths = ["runs"]\n' + CHECK_TEXT, "cannot set the file's `paths`"),
            (CHECK_TEXT + 'perturbation = "my.Wrapper"\nstrength = 1', "cannot name a wrapper"),
            (CHECK_TEXT + 'env_args = { file = "../a" }', "cannot pass paths"),
            (CHECK_TEXT + "episodes = 5000", "at most 1,000 episodes"),
        ):
            page.fill("#check-text", text)
            page.click("#check-save")
            expect(page.locator("#check-editor-error")).to_contain_text(message)
        assert path.read_text() == stored_text

        page.fill("#check-text", CHECK_TEXT + "episodes = 6\n")
        page.click("#check-save")
        expect(card).to_have_attribute("data-status", "unrecorded")
        page.click("#checks-run")
        expect(card).to_have_attribute("data-status", "passed", timeout=JOB_TIMEOUT_MILLISECONDS)
        expect(card.locator("h2")).to_have_text("<b>long</b>")

        page.get_by_label("Delete <b>long</b>").click()
        expect(page.get_by_text("No checks yet")).to_be_visible()
        page.locator("#check-undo button").click()
        with page.expect_download() as download:
            page.click("#checks-download")
        assert download.value.path().read_text() == path.read_text() == CHECK_TEXT + "episodes = 6\n"
