"""Split view, activation mapping and the other layers, on two checkpoints of a corridor agent."""

import json
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from stable_baselines3 import PPO

from rlvisitor import Workspace
from tests.support.browser import (
    COMMAND,
    drag_mouse,
    get_cursor,
    get_embedding_pixel,
    get_page_coordinates,
    serve_dashboard,
    wait_for_render,
)
from tests.support.envs import Corridor

LEFT_HALF = [(0.01, 0.02), (0.5, 0.02), (0.5, 0.98), (0.01, 0.98)]


@pytest.fixture(scope="module")
def dashboard(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("two"))
    for seed in (0, 1):
        model = PPO("MlpPolicy", Corridor(), seed=seed)
        model.num_timesteps = 1000 * seed
        workspace.record(
            model, Corridor(99), episodes=2, seed=2 * seed, max_steps=30, greedy=False, name="walker"
        )
    workspace.embed(method="pca")
    with serve_dashboard(workspace.store.root) as url:
        yield SimpleNamespace(url=url, workspace=workspace)


def draw_lasso(page, pane):
    page.click("[data-choice=lasso]")
    drag_mouse(page, pane, LEFT_HALF)
    page.wait_for_url("**lasso=*")
    wait_for_render(page)
    return int(page.locator("#selection-count").text_content().split()[0])


def test_split_panes_have_independent_filter_colour_and_zoom(page, dashboard):
    page.goto(dashboard.url + "explore?layer=split")
    page.select_option("[data-view=show]", label="0 steps")
    page.select_option("[data-view=colour2]", label="Info: fuel")
    expect(page.locator(".pane .status")).to_have_text(["60 states in view", "120 states in view"])
    expect(page.locator("#map-side h3")).to_have_text(["Left · Agent", "Right · Info: fuel"])
    wait_for_render(page)
    draw_lasso(page, "#map")
    assert set(dashboard.workspace.steps(link=page.url)["agent"]) == {dashboard.workspace.agents()[0].id}
    page.keyboard.press("Escape")
    page.click("[data-choice=pan]")
    wait_for_render(page)
    page.mouse.move(*get_page_coordinates(page, "#map2", 0.5, 0.5))
    page.mouse.wheel(0, -300)
    expect(page.locator("#map2-status")).not_to_have_text("120 states in view")
    expect(page.locator("#map-status")).to_have_text("60 states in view")
    page.click("[title^='Fit the whole map']")
    wait_for_render(page)
    step = dashboard.workspace.steps().query("t == 0").iloc[-1]
    page.mouse.click(*get_embedding_pixel(page, float(step.x), float(step.y), "map2"))
    page.wait_for_url("**episode=*")
    assert get_cursor(page) == (step.episode, 0)


def test_activation_lasso_links_panes_and_persists_across_checkpoints(page, dashboard):
    page.goto(dashboard.url + "explore")
    page.select_option("[data-view=layer]", "activations")
    expect(page.locator("#map2-status")).to_have_text("120 states in view", timeout=60_000)
    expect(page.locator("[data-view=depth] option").nth(1)).to_have_text("Dense 1 (64)")
    wait_for_render(page)
    for pane in ("#map", "#map2"):
        page.keyboard.press("Escape")
        count = draw_lasso(page, pane)
        assert 0 < count < 120
        expect(page.locator("#map-overlay")).to_have_attribute("data-links", str(count))
    selected, previous_image = (
        dashboard.workspace.steps(link=page.url),
        page.locator("#map2 image").get_attribute("href"),
    )
    assert len(selected) == count
    page.click("[title='Next checkpoint']")
    expect(page.locator("#map2 image")).not_to_have_attribute("href", previous_image, timeout=60_000)
    wait_for_render(page)
    expect(page.locator("#map-overlay")).to_have_attribute("data-links", str(count))
    assert dashboard.workspace.steps(link=page.url).equals(selected)
    assert (
        len({spec.settings.encoder for spec in dashboard.workspace.maps() if spec.is_auxiliary} - {None}) == 2
    )


def test_layer_guide_opens_transitions_and_introduction_stays_dismissed(page, dashboard):
    page.goto(dashboard.url + "explore")
    page.click("#introduction >> text=Got it")
    page.reload()
    page.click(".guide summary")
    expect(page.locator("#introduction")).to_be_hidden()
    expect(page.locator(".layer-card img")).to_have_count(5)
    page.click(".layer-card:has-text('Each diamond')")
    expect(page.locator("#map-status")).to_contain_text("120 transitions", timeout=60_000)
    expect(page.locator("#legend h3")).to_have_text("Action")
    page.select_option("[data-view=layer]", "states")
    expect(page.locator("#map-status")).to_contain_text("120 states")


def test_quality_panel_shows_recall_and_links_similar_states(page, dashboard):
    url, workspace = dashboard.url, dashboard.workspace
    episode = workspace.agents()[0].episodes[0].id
    page.goto(f"{url}explore?episode={episode}&t=3")
    page.click("text=Can I trust this map?")
    expect(page.locator("#fidelity")).to_contain_text(f"keeps {workspace.fidelity().recall:.0%}")
    page.click("text=Colour by distortion")
    expect(page.locator("#legend h3")).to_have_text("Map distortion")
    page.click(".similar-state >> nth=0")
    assert get_cursor(page) == workspace.similar(episode, 3)[0][:2]


@pytest.mark.parametrize(("name", "expected_size"), [("map", (2600, 1200)), ("step", (1600, 920))])
def test_figure_command_renders_link(dashboard, tmp_path, name, expected_size):
    output_path = tmp_path / "figure.png"
    options = ["--link", "layer=split&colour2=value", "--workspace", dashboard.workspace.store.root, "--json"]
    process = subprocess.run(
        [*COMMAND, "figure", name, output_path, *options], capture_output=True, text=True
    )
    assert json.loads(process.stdout) == {"path": str(output_path)}
    with Image.open(output_path) as image:
        assert image.size == expected_size
        assert np.ptp(np.asarray(image.convert("RGB"))[:, expected_size[0] // 2 :], axis=2).max() > 100
