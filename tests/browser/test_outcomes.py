import json
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from rlvisitor import Workspace
from rlvisitor.analysis.core.formatting import format_number
from tests.support.browser import drag_mouse, serve_dashboard
from tests.support.envs import move_right
from tests.support.reward_terms import Delivery


def get_chart_selector(title, panel):
    return f"section:has(h2:text('{panel}')) .chart:has(h3:text-is('{title}')) img"


def test_weights_brushes_and_new_rollouts_update_charts(page, workspace, tmp_path):
    reference_workspace = Workspace(tmp_path / "reference")
    expected = reference_workspace.outcomes("swm")
    with serve_dashboard(workspace.store.root, "--no-demo") as url:
        page.goto(url + "outcomes?domain=swm")
        summary, count = page.locator("#outcome-summary"), page.locator("#shown-count")
        expect(summary).to_contain_text(f"Mean return: {format_number(expected.mean_return)} ")

        page.fill("[name='severe burn']", "a lot")
        page.keyboard.press("r")
        expect(page.locator("#weights-form .error")).to_contain_text("“severe burn” must be a number")
        page.fill("[name='severe burn']", "-5")
        page.keyboard.press("r")
        expected = expected.reweighted({"severe burn": -5})
        expect(summary).to_contain_text(f"Mean return: {format_number(expected.mean_return)} ")

        drag_mouse(page, get_chart_selector("timber", "Initial"), [(0.5, 0.5), (0.995, 0.5)])
        expect(count).not_to_contain_text("1,000 of")
        drag_mouse(page, get_chart_selector("vulnerability", "By step"), [(0.55, 0.1), (0.55, 0.46)])
        expect(page.locator("#outcome-filters .chip")).to_have_count(2)
        first, second = map(json.loads, parse_qs(urlsplit(page.url).query)["brush"])
        assert (first[:2], round(first[2]), first[3], second[:2]) == (
            ["timber", 0],
            5,
            1e30,
            ["vulnerability", 50],
        )
        expected = expected.where(*first).where(*second)
        expect(count).to_have_text(f"{expected.shown.sum()} of 1,000 shown")

        previous_image = page.locator(get_chart_selector("habitat", "By step")).get_attribute("src")
        drag_mouse(page, get_chart_selector("vulnerability", "Initial"), [(0.01, 0.5), (0.1, 0.5)])
        expect(page.locator("#outcome-filters .error")).to_contain_text("No rollout passes vulnerability")
        assert page.locator(get_chart_selector("habitat", "By step")).get_attribute("src") == previous_image
        page.click("#outcome-filters >> text=Clear")

        expect(count).to_have_text("1,000 of 1,000 shown")
        page.get_by_role("group", name="timber", exact=True).first.press("ArrowRight")
        [upper] = map(json.loads, parse_qs(urlsplit(page.url).query)["brush"])
        assert (upper[:2], round(upper[2]), upper[3]) == (["timber", 0], 5, 1e30)
        page.go_back()

        page.click("#policy-form >> text=let-burn")
        page.keyboard.press("g")
        let_burn = reference_workspace.outcomes("swm", {"severe burn": -5}, policy="let-burn")
        expect(summary).to_contain_text(f"Mean return: {format_number(let_burn.mean_return)} ")
        page.select_option("[data-view=against]", label="coin-toss: 1,000 × 100")
        expect(summary).to_contain_text("paired by seed")

        page.click(".example >> nth=-1")
        expect(page.locator("#step-detail")).to_contain_text(
            f"seed {let_burn.returns.argmax()}", timeout=60_000
        )


def test_search_result_and_exhausted_database_are_displayed(page, workspace):
    with serve_dashboard(workspace.store.root, "--no-demo") as url:
        page.goto(url + "outcomes?domain=swm")
        page.click("text=Optimise a policy")
        expect(page.locator("#search")).to_contain_text("initial policy: a gain", timeout=60_000)
        page.click("text=Show rollouts")
        expect(page.locator("[data-view=set] :checked")).to_contain_text("optimised")
        expect(page.locator("#policy-form [name=heat]")).not_to_have_value("0")

        page.select_option("#policy-form select", "mfmci")
        page.fill("[name=records]", "300")
        page.click("text=New rollouts")
        expect(page.locator("#outcome-filters")).to_contain_text("exhausted (records=300)", timeout=60_000)
        expect(page.locator(get_chart_selector("timber", "By step"))).to_be_visible()


def test_recorded_episodes_of_unequal_length_are_plotted_and_compared(page, workspace):
    for name, policy in (("heuristic", lambda state: int(state[2] > 0)), ("constant", lambda state: 0)):
        workspace.record(policy, "CartPole-v1", episodes=5, name=name, frames=False)
    heuristic_agent = workspace.agents()[0]
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "outcomes")
        expect(page.locator("[data-view=domain] :checked")).to_have_text("CartPole-v1, as recorded")
        expect(page.locator(get_chart_selector("rollouts still running", "By step"))).to_be_visible()
        drag_mouse(page, get_chart_selector("pole angle", "By step"), [(0.96, 0.01), (0.96, 0.99)])
        expect(page.locator("#shown-count")).to_have_text("1 of 5 shown")
        expect(page.locator(".example b")).to_have_text([format_number(max(heuristic_agent.returns))])
        page.click("#outcome-filters >> text=Clear")
        page.select_option("[data-view=against]", label="constant")
        expect(page.locator("#shown-count")).to_have_text("5 of 5 against 5 of 5 shown")
        page.evaluate("history.go(-2)")
        expect(page.locator("#shown-count")).to_have_text("1 of 5 shown")
        expect(page.locator("[data-view=against]")).to_have_value("")


def test_conditions_outcomes_and_terminal_penalties_of_long_episodes(page, workspace):
    env = Delivery(length=700, crash_seeds=[1, 4])
    [agent] = workspace.record(move_right, env, episodes=5, name="a", frames=False)
    [agent] = workspace.record(move_right, env, episodes=2, seed=9, max_steps=4, name="a", frames=False)
    summary, count = page.locator("#outcome-summary"), page.locator("#shown-count")
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "outcomes")
        expect(summary).to_contain_text("Success 3 of 5, 60%")
        # Step 700 is the last of seed 1, and the bins have 6 steps.
        x = (40 + 250 * 698 / 704) / 300
        drag_mouse(page, get_chart_selector("reward", "By step"), [(x, 0.6), (x, 0.99)])
        expect(page.locator("#outcome-filters .chip")).to_contain_text("at any step from 696 to 701")
        expect(page.locator(".example small")).to_have_text(["seed 1, failure"])
        expect(summary).to_contain_text("failure 1 of 1")
        assert parse_qs(urlsplit(page.url).query)["domain"] == ["Delivery:2"]
        page.click("#outcome-filters >> text=Clear")
        page.select_option("[data-view=outcome]", "failure")
        expect(count).to_have_text("2 of 5 shown")
        page.go_back()
        page.select_option("[data-view=condition]", agent.conditions[1].name)
        expect(summary).to_contain_text("Mean return: 3 ")
        page.select_option("[data-view=against]", agent.id)
        page.select_option("[data-view=against_condition]", agent.conditions[0].name)
        expect(count).to_have_text("2 of 2 against 5 of 5 shown")
        expect(summary).to_contain_text("conditions differ")
        page.click(".example >> nth=-1")
        expect(page.locator(".episode-tags")).to_contain_text("max 4 steps")
        expect(page.locator("#step-number")).to_have_text("0 of 3")
