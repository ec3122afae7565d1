"""The Curves and Ranking tabs of the Runs page."""

import re
from urllib.parse import parse_qs, urlsplit

import numpy as np
from playwright.sync_api import expect

from rlvisitor import Workspace
from tests.support.browser import serve_dashboard
from tests.support.sweeps import add_logs, add_run

METRIC = "rollout/ep_rew_mean"
STEPS = np.arange(3001)


def get_chart_point(page, step, value):
    box = page.locator(f"[data-metric='{METRIC}'] .chart-stage").bounding_box()
    x, y = page.evaluate(
        """([name, step, value]) => {
            const { x, y } = rlvisitor.getChartAxes(name);
            return [x.toPixel(step), y.toPixel(value)];
        }""",
        [METRIC, step, value],
    )
    return box["x"] + x, box["y"] + y


def get_param(page, key):
    return page.evaluate("key => rlvisitor.getParam(key)", key)


def test_curves_and_ranking_respond_to_selections_and_updates(page, tmp_path):
    store = Workspace(tmp_path / "workspace").store
    low_ids = add_run(store, "low", {1000: [1], 2000: [2], 3000: [3]}, learning_rate=0.1)
    high_ids = add_run(store, "high", {1000: [10], 2000: [19, 20, 21], 3000: [30]}, learning_rate=0.2)
    add_logs(store, "low", {METRIC: (STEPS, STEPS / 1000)})
    add_logs(store, "high", {METRIC: (STEPS, STEPS / 100)})
    panel, names = page.locator("#checkpoint-panel"), page.locator("#run-table .member-row .name")
    with serve_dashboard(store.root) as url:
        page.emulate_media(reduced_motion="reduce")
        page.set_viewport_size({"width": 1024, "height": 768})
        page.goto(f"{url}runs")
        expect(page.locator(".chart h2").first).to_have_text(METRIC)
        assert page.locator("#rlvisitor > nav").evaluate("nav => nav.scrollWidth <= innerWidth")

        page.mouse.click(*get_chart_point(page, 2300, 23))
        expect(panel).to_contain_text(re.compile("high.*step 2,000.*20 ± 1"))
        expect(page.locator(".track")).to_have_attribute("data-episode", re.compile(high_ids[2000]))
        expect(page.locator("#tracks-step")).to_have_text("Step 0 of 19")
        compare_link = panel.get_by_text("Compare")
        expect(compare_link).to_have_attribute("href", re.compile(f"a={high_ids[1000]}&b={high_ids[2000]}"))
        page.keyboard.down("Shift")
        page.mouse.click(*get_chart_point(page, 2700, 3))
        page.keyboard.up("Shift")
        expect(compare_link).to_have_attribute("href", re.compile(f"a={low_ids[3000]}&b={high_ids[2000]}"))

        page.mouse.move(*get_chart_point(page, 1000, 15))
        page.mouse.down()
        page.mouse.move(*get_chart_point(page, 2500, 15), steps=2)
        page.mouse.up()
        [zoom] = parse_qs(urlsplit(page.url).query)["steps"]
        np.testing.assert_allclose([*map(int, zoom[1:-1].split(","))], [1000, 2500], atol=20)

        page.click("[data-sort=mean_return]")
        expect(names).to_have_text(["high", "low"])
        page.get_by_label("Rename or move low").click()
        page.get_by_label("Name", exact=True).fill("<b>slow</b>")
        add_run(store, "new", {1000: [5]}, learning_rate=0.3)
        expect(names).to_have_text(["high", "new", "low"])
        page.locator(".run-editor").get_by_text("Save").click()
        expect(names).to_have_text(["high", "new", "<b>slow</b>"])

        page.reload()
        expect(panel).to_contain_text(re.compile("high.*<b>slow</b>"))
        expect(names).to_have_text(["high", "new", "<b>slow</b>"])
        assert get_param(page, "steps") == zoom
        page.go_back()
        expect(names).to_have_text(["<b>slow</b>", "high", "new"])

        page.get_by_role("button", name="Ranking").click()
        sentence = page.locator(".ranking-sentence")
        expect(sentence).to_contain_text(re.compile("high.*new.*30.*5"))
        page.select_option("[data-view=score]", METRIC)
        page.get_by_text("Lower is better").click()
        expect(sentence).to_contain_text(re.compile("slow.*high"))
        add_logs(store, "high", {METRIC: (STEPS, -STEPS / 100)})
        expect(sentence).to_contain_text(re.compile("high.*slow"))

        page.evaluate("dash_clientside.rlvisitor.showFailure('An error')")
        tray_box, link_box = (page.locator(name).bounding_box() for name in (".job", "[data-page=teach]"))
        assert tray_box["x"] >= link_box["x"] + link_box["width"]
