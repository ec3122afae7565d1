from playwright.sync_api import expect

from tests.support.browser import serve_dashboard
from tests.support.stored_agents import add_stump

JOB_TIMEOUT = {"timeout": 200_000}
CAPPED = "deterministic, max 5 steps"


def test_conditions_and_success_definition_on_agents_page(page, workspace):
    agent_id = add_stump(workspace)
    workspace.record(agent_id, episodes=3, workers=1)
    [agent] = workspace.record(agent_id, episodes=2, seed=10, max_steps=5, workers=1)
    workspace.embed(method="pca")
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "agents")
        default_row, capped_row = (page.locator(".condition-row").nth(index) for index in range(2))
        expect(default_row.locator(".rate b")).to_have_text(["0%", "100%", "0%"])
        expect(capped_row.locator(".unknown")).to_have_text("unknown")
        page.set_viewport_size({"width": 1024, "height": 768})
        assert page.locator("tr[data-agent] td").first.bounding_box()["width"] > 200

        page.click("text=Define success")
        page.locator("#query-input").press_sequentially("steps_to_e")
        page.keyboard.press("Tab")
        page.keyboard.type(" >= 9")
        page.keyboard.press("Enter")
        expect(default_row.locator(".rate b")).to_have_text(["100%", "0%", "0%"])
        expect(capped_row.locator(".rate b")).to_have_text(["0%", "0%", "100%"])
        page.click("text=Edit the definition")
        expect(page.locator("#query-input")).to_have_value("steps_to_end >= 9")
        page.fill("#query-input", "rewrd > 0")
        page.click("text=Save")
        expect(page.locator("#success-error")).to_contain_text("reward")
        expect(page.locator("#query-input")).to_have_value("rewrd > 0")
        assert workspace.agents()[0].success_definition == "steps_to_end >= 9"
        page.click("text=Remove the definition")
        expect(capped_row.locator(".unknown")).to_have_text("unknown")

        page.set_viewport_size({"width": 1440, "height": 900})
        capped_row.locator(".condition-link").click()
        expect(page.locator("#map-status")).to_contain_text("10 states")
        expect(page.get_by_role("button", name="Filter", exact=True)).to_have_attribute(
            "aria-pressed", "true"
        )
        expect(page.locator(".score")).to_have_text("5")
        expect(page.locator(".episode-tile")).to_have_count(2)
        page.click(f".card-conditions button:has-text('{CAPPED}')")
        expect(page.locator(".score")).to_have_text(f"{agent.mean_return:.4g}")
        expect(page.locator(".outcome-label")).to_have_text(["failure"] * 3)

        page.click("nav >> text=Highlights")
        page.select_option("[data-view=condition]", CAPPED)
        expect(page.locator(".group-summary")).to_contain_text(CAPPED)
        expect(page.locator(".clip")).to_have_count(2)

        page.click("nav >> text=Agents")
        capped_row.locator("[aria-label^='Record more']").click()
        expect(page.locator("td.episodes")).to_have_text(["10", "3", "7"], **JOB_TIMEOUT)
        capped_row.locator("[aria-label^=Delete]").click()
        page.click("#delete-confirm")
        expect(page.locator("td.episodes")).to_have_text(["3"])
        expect(page.locator("#agent-tables")).not_to_contain_text("deterministic")
