from playwright.sync_api import expect

from tests.support.browser import serve_dashboard, wait_for_render
from tests.support.goal_run import SHORT_CONDITION, record_goal_run

QUERY = '`info_parts.speed` > 0 and outcome == "success"'
CHART_VALUES = "document.querySelector('#frequency .js-plotly-plot')?.data?.[0].y.join()"


def test_query_completion_selection_error_and_saved_label(page, workspace):
    record_goal_run(workspace)
    query_input, step_count = page.locator("#query-input"), page.locator("#selection-count")

    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "explore?panel=frequency")
        wait_for_render(page)
        expect(page.locator("#outcome-filter button")).to_have_count(3)
        page.keyboard.type("/spee")
        page.keyboard.press("Tab")
        expect(query_input).to_have_value("`info_parts.speed`")
        page.keyboard.type(" > 0 and outcome == ")
        expect(page.locator("#query-options li").first).to_have_text('"success"')
        for key in ("ArrowDown", "Enter", "Enter"):
            page.keyboard.press(key)
        expect(step_count).to_have_text("50 of 88 steps")
        expect(page.locator("#selection-episodes")).to_have_text("in 5 of 10 episodes")
        page.wait_for_function(f"{CHART_VALUES} === '0.25,1'")
        # The text has a space, a 0 and an "=", which are shortcuts outside the box.
        assert not page.evaluate("rlvisitor.player.isPlaying || rlvisitor.getParam('zoom')")

        page.click("#selection >> text=Filter")
        page.wait_for_function("rlvisitor.player.timeline.episodes.length === 5")
        query_input.fill("t > 1 and rewrd > 0")
        query_input.press("Enter")
        page.reload()
        expect(page.locator("#query-error")).to_contain_text("Did you mean reward")
        assert page.inner_html("#query-error code") == "t &gt; 1 and <mark>r</mark>ewrd &gt; 0"
        expect(query_input).to_have_value("t > 1 and rewrd > 0")
        expect(page.locator("#selection")).to_contain_text("the query is invalid")
        expect(page.locator("[data-save-query]")).to_be_hidden()
        page.go_back()
        expect(query_input).to_have_value(QUERY)

        page.click("[data-save-query]")
        page.fill("#label-name", "moving")
        page.keyboard.press("Enter")
        expect(page.locator("#label-name")).to_have_count(0)
        assert [(*label.query.values(), label.step_count) for label in workspace.labels] == [(QUERY, 50)]
        page.click("[data-role=clear]")
        expect(query_input).to_have_value("")

        page.click("#query-bar summary:has-text('Condition')")
        page.click(f"#condition-filter >> text={SHORT_CONDITION}")
        expect(step_count).to_have_text("8 of 88 steps")
        page.click("summary:text('Labels')")
        page.click(".label-query")
        expect(query_input).to_have_value(QUERY)
        expect(step_count).to_have_text("0 of 88 steps")
        expect(page.locator("#frequency")).to_contain_text(SHORT_CONDITION)
        page.click("#selection >> text=Filter")
        wait_for_render(page)
