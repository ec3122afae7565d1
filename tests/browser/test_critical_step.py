import pytest
from playwright.sync_api import expect

from tests.support.browser import get_cursor, serve_dashboard, wait_for_render
from tests.support.envs import create_linear_policy


def test_button_finds_critical_step_and_result_survives_reload(page, workspace):
    options = {"episodes": 1, "outputs": "q_values", "name": "run"}
    [good] = workspace.record(create_linear_policy(0.1, 0.5, 10, 2), "CartPole-v1", step=1, **options)
    policy = create_linear_policy(0, 0, 10, 1)
    [noisy] = workspace.record(policy, "CartPole-v1", step=2, greedy=False, **options | {"outputs": "logits"})
    workspace.embed(method="pca")
    with serve_dashboard(workspace.store.root) as url:
        page.goto(f"{url}explore?episode={good.episodes[0].id}&t=0")
        expect(page.locator("#step-detail")).to_have_attribute("data-episode", good.episodes[0].id)
        expect(page.locator("#critical-button")).to_be_hidden()
        page.evaluate("episode => rlvisitor.setParams({ episode })", noisy.episodes[0].id)
        expect(page.locator("#rescue-curve svg")).to_have_count(0)
        page.click("#critical-button button")
        page.wait_for_url("**critical=*")
        page.reload()
        expect(page.locator("#critical img[data-loaded]")).to_be_visible(timeout=120_000)
        result = workspace.critical_step(noisy.episodes[0])
        for _ in range(2):
            expect(page.locator("#critical-result")).to_have_text(result.sentence)
            expect(page.locator("#rescue-curve circle")).to_have_count(len(result.curve))
            wait_for_render(page)
            assert get_cursor(page) == (result.episode, result.t)
            marker, cursor = (
                page.locator(selector).bounding_box()
                for selector in (f"#rescue-curve circle[data-t='{result.t}']", "#reward-cursor")
            )
            assert marker["x"] + marker["width"] / 2 == pytest.approx(cursor["x"] + 1, abs=2)
            page.reload()
        page.click("#rescue-curve circle[data-t='0']")
        assert get_cursor(page) == (result.episode, 0)
        page.set_viewport_size({"width": 1024, "height": 768})
        assert page.locator("#player-controls").evaluate("row => row.scrollWidth <= row.clientWidth")
        page.click("#critical >> text=Clear")
        expect(page.locator("#rescue-curve svg")).to_have_count(0)
