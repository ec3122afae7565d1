"""Explore on corridors of 20 and 40 steps, embedded as position against seed."""

import re
from itertools import combinations
from types import SimpleNamespace

import imageio_ffmpeg
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from PIL import Image, ImageSequence
from playwright.sync_api import expect

from rlvisitor import Workspace
from tests.support.browser import (
    drag_mouse,
    get_cursor,
    get_displayed_frame,
    get_embedding_pixel,
    get_page_coordinates,
    serve_dashboard,
    wait_for_render,
)
from tests.support.envs import Corridor, Noise, move_right

HTML_INJECTION = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def dashboard(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("explore"))
    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (40, 40, 3), np.uint8),
        speed=spaces.Box(-1, 1, (2,)),
        room=spaces.Discrete(4),
    )
    workspace.record(
        lambda _: np.float32([0.5]),
        Noise(observation_space, spaces.Box(-1, 1, (1,))),
        episodes=2,
        name="noise",
    )
    workspace.embed(method="pca")
    workspace.record(move_right, Corridor(20), episodes=2, name="short")
    workspace.record(move_right, Corridor(40), episodes=2, seed=2, name=HTML_INJECTION)
    workspace.embed(method="columns", x="obs_0", y="obs_1")
    with serve_dashboard(workspace.store.root) as url:
        yield SimpleNamespace(url=url, workspace=workspace)


@pytest.fixture
def explore_page(page, dashboard):
    page.goto(dashboard.url + "explore")
    wait_for_render(page)
    return page


def expect_selected(page, count):
    expect(page.locator("#selection-count")).to_have_text(f"{count} of 120 steps")
    wait_for_render(page)


def get_curve_values(page):
    return page.evaluate(
        "document.querySelector('#reward .js-plotly-plot').calcdata[0].map((point) => point.y)"
    )


def test_lasso_selects_enclosed_steps_and_escape_clears(explore_page):
    explore_page.click("[data-choice=lasso]")
    corners = [
        get_embedding_pixel(explore_page, x, y) for x, y in [(4.5, 0.5), (9.5, 0.5), (9.5, 2.5), (4.5, 2.5)]
    ]
    explore_page.mouse.move(*corners[0])
    explore_page.mouse.down()
    for corner in corners[1:]:
        explore_page.mouse.move(*corner, steps=3)
    explore_page.mouse.up()
    expect_selected(explore_page, 10)
    explore_page.keyboard.press("Escape")
    expect(explore_page.locator("#selection-count")).to_have_count(0)


def test_agent_highlight_and_filter_follow_browser_history(explore_page):
    explore_page.click(".card-name:has-text('short')")
    expect_selected(explore_page, 40)
    expect(explore_page.locator("#time-slider input")).to_have_attribute("max", "119")
    explore_page.click("#selection >> text=Filter")
    expect(explore_page.locator("#time-slider input")).to_have_attribute("max", "39")
    expect(explore_page.locator("#map-status")).to_contain_text("40 states in view")
    explore_page.click("#selection >> text=Filter")
    explore_page.click("nav >> text=Explore")
    explore_page.go_back()
    expect(explore_page.locator("#map-status")).to_contain_text("120 states in view")
    explore_page.go_forward()
    expect(explore_page.locator("#map-status")).to_contain_text("40 states in view")
    explore_page.click("nav >> text=Highlights")
    expect(explore_page.locator("[data-view=agent] :checked")).to_have_text("short")


def test_keyboard_selects_zooms_and_closes_menus(explore_page):
    entry, press = explore_page.locator("#legend button:has-text('short')"), explore_page.keyboard.press
    explore_page.select_option("[data-view=colour]", "agent")
    entry.press("Space")
    expect_selected(explore_page, 40)
    expect(entry).to_be_focused()
    for trigger, panel in (
        ("summary:text('Display')", ".popover-content:visible"),
        ("text=Add data", "#sidebar:visible"),
    ):
        explore_page.press(trigger, "Enter")
        press("Tab")
        expect(explore_page.locator(panel).locator(":focus")).to_have_count(1)
        press("Escape")
        expect(explore_page.locator(panel)).to_have_count(0)
        expect(explore_page.locator(trigger)).to_be_focused()
    assert "focus=" in explore_page.url
    press("+")
    expect(explore_page.locator("#map-status")).not_to_contain_text("120 states")
    press("0")
    expect(explore_page.locator("#map-status")).to_contain_text("120 states")
    assert not re.findall(
        r"- (?:button|combobox|textbox|link|slider)(?! \").*", explore_page.locator("body").aria_snapshot()
    )


def test_reward_modes_and_secondary_axis(explore_page):
    assert get_curve_values(explore_page)[:3] == [1, 3, 6]
    for label, expected in (("Step", [1, 2, 3]), ("Return-to-go", [210, 209, 207])):
        explore_page.click(f"#reward-menus button:text-is('{label}')")
        wait_for_render(explore_page)
        assert get_curve_values(explore_page)[:3] == expected
    explore_page.select_option("[data-view=curve]", label="Info: fuel")
    wait_for_render(explore_page)
    assert get_curve_values(explore_page)[:3] == [99, 98, 97]
    expect(explore_page.locator("#reward-menus")).not_to_contain_text("Value")


def test_ranges_highlight_and_hide(explore_page):
    explore_page.click("summary:text('Range')")
    explore_page.select_option("[name=column]", label="Step reward")
    explore_page.fill("[name=low]", "31")
    explore_page.click("[data-range=hide]")
    expect_selected(explore_page, 100)
    explore_page.click("[data-choice=mark]")
    drag_mouse(explore_page, "#reward .nsewdrag >> nth=0", [(0.002, 0.5), (20 / 120, 0.5)])
    expect_selected(explore_page, 20)
    explore_page.click(".chip:has-text('■')")
    expect_selected(explore_page, 100)


def test_stepping_at_each_granularity(explore_page, dashboard):
    episodes = [
        info.id for info in dashboard.workspace.store.load_catalog().get_environment("Corridor").episodes
    ]
    explore_page.locator("#time-slider input").fill("3")
    for stride, key, expected in [
        ("1", "ArrowRight", (0, 4)),
        ("10", "ArrowRight", (0, 14)),
        ("episode", "ArrowRight", (1, 0)),
        ("agent", "ArrowRight", (2, 0)),
        ("reward", "ArrowRight", (2, 1)),
        ("1", "End", (2, 39)),
    ]:
        explore_page.select_option("[data-view=stride]", stride)
        explore_page.keyboard.press(key)
        assert get_cursor(explore_page) == (episodes[expected[0]], expected[1])
        assert (get_displayed_frame(explore_page) == expected[1]).all()


def test_strip_click_zooms_to_episode(explore_page):
    explore_page.mouse.click(
        *get_page_coordinates(
            explore_page, "#reward .bars.trace >> nth=1 >> .point >> nth=1 >> path", 0.5, 0.5
        )
    )
    expect(explore_page.locator("#time-slider input")).to_have_attribute("min", "20")
    expect(explore_page.locator("#time-slider input")).to_have_attribute("max", "39")
    explore_page.mouse.click(*get_embedding_pixel(explore_page, 30, 3))
    expect(explore_page.locator("#time-slider input")).to_have_attribute("min", "80")


def test_url_restores_state(explore_page):
    explore_page.select_option("[data-view=colour]", label="Info: fuel")
    explore_page.click(".card-name:has-text('short')")
    wait_for_render(explore_page)
    explore_page.mouse.move(*get_embedding_pixel(explore_page, 10, 1))
    explore_page.mouse.wheel(0, -200)
    explore_page.wait_for_url("**zoom=*")
    wait_for_render(explore_page)
    explore_page.mouse.click(*get_embedding_pixel(explore_page, 12, 1))
    expect(explore_page.locator("#step-detail")).to_have_attribute("data-t", "12")
    expected = (
        get_cursor(explore_page),
        explore_page.locator("#selection, #legend").all_inner_texts(),
        explore_page.locator("#map image").get_attribute("href"),
    )
    explore_page.goto(explore_page.url)
    wait_for_render(explore_page)
    assert (
        get_cursor(explore_page),
        explore_page.locator("#selection, #legend").all_inner_texts(),
        explore_page.locator("#map image").get_attribute("href"),
    ) == expected
    expect(explore_page.locator("[data-view=colour]")).to_have_value("info_fuel")


def test_agent_card_values_selection_and_escaped_notes(explore_page, dashboard):
    card = explore_page.locator(".agent-card").last
    expect(card.locator("strong")).to_have_text(HTML_INJECTION)
    expect(card.locator(".glyph > div").nth(1)).to_have_attribute(
        "data-tooltip", "Mean episode length: 40 steps"
    )
    card.locator(".square").click()
    expect(card.locator(".episode-tile")).to_have_count(2)
    unselected_source = card.locator(".spark img").last.get_attribute("src")
    card.locator(".spark-label").first.click()
    expect(card.locator(".spark img").last).not_to_have_attribute("src", unselected_source)
    explore_page.fill("#card-description", HTML_INJECTION)
    explore_page.fill("#card-tags", "long, <b>bold</b>")
    explore_page.click("#detail-panel h2")
    expect(card.locator(".tag")).to_have_text(["long", "<b>bold</b>"])
    assert dashboard.workspace.agents()[-1].notes.description == HTML_INJECTION


def test_dict_observations_and_continuous_actions_without_frames(explore_page):
    explore_page.select_option("[data-view=env]", label="Noise")
    expect(explore_page.locator(".observation .bar-label")).to_have_text(["speed 0", "speed 1", "room"])
    expect(explore_page.locator(".actions[data-kind=continuous] .bar-text")).to_have_text("0.5")
    expect(explore_page.locator("#step-detail")).to_contain_text("No frames")
    assert get_displayed_frame(explore_page).shape == (40, 40, 3)


@pytest.mark.parametrize(("width", "height"), [(1440, 900), (1280, 720)])
def test_panels_fit_viewport_without_overlap(explore_page, width, height):
    explore_page.set_viewport_size({"width": width, "height": height})
    boxes = [panel.bounding_box() for panel in explore_page.locator("#explore .panel:visible").all()]
    assert len(boxes) == 4
    assert all(
        box["x"] + box["width"] <= width and box["y"] + box["height"] <= height and box["height"] > 150
        for box in boxes
    )
    for first_box, second_box in combinations(boxes, 2):
        assert (
            first_box["x"] + first_box["width"] <= second_box["x"]
            or first_box["y"] + first_box["height"] <= second_box["y"]
        )
    assert explore_page.evaluate(
        "[...document.querySelectorAll('header, #player-controls')]"
        ".every((element) => element.scrollWidth <= element.clientWidth)"
    )


def test_export_figures_clip_and_selection(explore_page, dashboard):
    def download_export(name):
        if not explore_page.locator(f"[data-export='{name}']").is_visible():
            explore_page.click("summary:text('Export')")
        with explore_page.expect_download() as download:
            explore_page.click(f"[data-export='{name}']")
        return download.value.path()

    explore_page.click(".card-name:has-text('short')")
    expect_selected(explore_page, 40)
    steps = pd.read_csv(download_export("steps.csv"))
    assert steps[["x", "y"]].to_numpy().tolist() == [[x, y] for y in (0, 1) for x in range(20)]
    pd.testing.assert_frame_equal(
        pd.read_parquet(download_export("steps.parquet")), dashboard.workspace.steps(link=explore_page.url)
    )
    with Image.open(download_export("clip.gif")) as video:
        assert [frame.convert("L").getpixel((0, 0)) for frame in ImageSequence.Iterator(video)] == list(
            range(20)
        )
    assert imageio_ffmpeg.count_frames_and_secs(download_export("clip.mp4"))[0] == 20
    with Image.open(download_export("map.png")) as image:
        assert np.ptp(np.asarray(image.convert("RGB")), axis=2).max() > 100
    assert "short" in download_export("reward.svg").read_text(encoding="utf-8")
