from playwright.sync_api import expect

from tests.support.browser import get_cursor, serve_dashboard
from tests.support.envs import Corridor, move_right
from tests.support.reward_terms import Delivery


def test_terms_tab_opens_episode_and_is_hidden_without_terms(page, workspace):
    workspace.record(move_right, Corridor(4), episodes=1)
    options = {"name": "courier", "step": 1, "frames": False}
    [agent] = workspace.record(move_right, Delivery(crash_seeds=[1]), episodes=2, **options)
    workspace.record(move_right, Delivery(crash_seeds=[1]), episodes=1, seed=5, max_steps=2, **options)
    for env in ("Corridor", "Delivery"):
        workspace.embed(env=env, method="pca")
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "explore")
        page.click("[data-choice=terms]")
        page.click("#terms button.term-row")
        expect(page.locator(".term-episodes .term-values b")).to_have_text(["4.5", "5", "-26.12"])
        page.reload()
        page.click(".term-episodes >> text=seed 1, failure")
        expect(page.locator(".episode-tags > *")).to_have_text(["failure", "as recorded"])
        assert get_cursor(page) == (agent.episodes[1].id, 0)
        expect(page.locator(".terms .bar-label")).to_have_text(
            ["reward_progress", "reward_goal", "remainder"]
        )
        expect(page.locator(".terms .bar-text")).to_have_text(["1", "0", "-0.25"])
        page.click("#query-bar summary:has-text('Condition')")
        page.click("#condition-filter >> text=max 2 steps")
        expect(page.locator(".term-episodes .term-values b")).to_have_text(["2", "0", "-0.5"])
        expect(page.locator("#terms select")).to_have_count(0)

        page.goto(url + "explore?env=Corridor")
        expect(page.locator("#step-detail")).to_contain_text("fuel")
        expect(page.locator("[data-choice=terms]")).to_be_hidden()
        expect(page.locator("#step-detail .terms")).to_be_hidden()
