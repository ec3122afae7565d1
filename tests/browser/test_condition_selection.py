"""The selected condition and outcome on the agent cards and on other pages, and after a deletion."""

import json
from urllib.parse import urlencode

from playwright.sync_api import expect

from tests.support.browser import serve_dashboard
from tests.support.goal_run import DEFAULT_CONDITION, SHORT_CONDITION, record_goal_run
from tests.support.stored_agents import add_stump


def test_card_follows_filter_and_deletes_selected_condition(page, workspace):
    record_goal_run(workspace)
    first_agent, last_agent = workspace.agents()
    tiles, selection = page.locator(".episode-tile"), page.locator("#selection")
    with serve_dashboard(workspace.store.root) as url:
        page.goto(f"{url}explore?open={first_agent.id}&focus=outcome:failure")
        expect(tiles).to_have_count(4)
        page.click("#selection >> text=Filter")
        expect(tiles.locator(".outcome-label")).to_have_text(["failure"] * 3)
        # The other tiles stay, so that a second episode can be selected.
        tiles.locator(".spark-label").first.click()
        expect(page.locator("#selection-count")).to_have_text("10 of 88 steps")
        tiles.locator(".spark-label").nth(2).click()
        expect(page.locator("#selection-count")).to_have_text("20 of 88 steps")

        page.click(f"[data-agent='{last_agent.id}'] [aria-label^='Show episodes']")
        expect(page.locator("#card-episodes")).to_have_text("None of its episodes matches the selection.")
        page.click("[data-role=clear]")
        expect(page.locator("#condition-filter .grow")).to_have_text([DEFAULT_CONDITION, SHORT_CONDITION])
        short_row = page.locator(".card-conditions > div", has_text=SHORT_CONDITION)
        short_row.locator("[data-toggle]").click()
        expect(tiles).to_have_count(2)
        page.click("nav >> text=Compare")
        expect(page.locator("[data-view=condition]")).to_have_value(SHORT_CONDITION)
        expect(page.locator(".menus .chip")).to_have_count(0)

        page.go_back()
        short_row.locator("[aria-label^=Delete]").click()
        page.click("#delete-confirm")
        expect(selection).to_contain_text(f"Condition: {SHORT_CONDITION} (no longer exists)")
        expect(tiles).to_have_count(4)
        page.goto(f"{url}explore?{urlencode({'focus': f'condition:{DEFAULT_CONDITION}'})}")
        expect(selection).to_contain_text(f"Condition: {DEFAULT_CONDITION}")
        expect(selection).not_to_contain_text("exists")

        for path in ("compare", "highlights", "outcomes"):
            page.goto(f"{url}{path}?{urlencode({'condition': SHORT_CONDITION})}")
            expect(page.locator(".menus .chip")).to_have_text(
                f"No episodes in the condition “{SHORT_CONDITION}”"
            )
        page.click(".menus .chip")
        expect(page.locator(".menus .chip")).to_have_count(0)


def test_compare_records_in_condition_that_only_second_agent_has(page, workspace):
    capped_name = "deterministic, max 5 steps"
    first_id, second_id = add_stump(workspace), add_stump(workspace, "other")
    for agent_id in (first_id, second_id):
        workspace.record(agent_id, episodes=1, workers=1, frames=False)
    workspace.record(second_id, episodes=1, seed=10, max_steps=5, workers=1, frames=False)
    with serve_dashboard(workspace.store.root, "--read-only") as url:
        page.goto(f"{url}compare?{urlencode({'a': first_id, 'b': second_id, 'condition': capped_name})}")
        request = json.loads(page.get_attribute("#returns [data-send]", "data-send"))
        assert request["record-more"]["condition"] == capped_name
