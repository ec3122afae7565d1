import subprocess

import cv2
import numpy as np
from playwright.sync_api import expect
from stable_baselines3 import PPO

from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.app.demos import DEMOS
from tests.support.browser import COMMAND, get_cursor, get_displayed_frame, serve_dashboard, wait_for_render


def test_action_click_shows_overlay_that_follows_playback_and_matches_cli(page, workspace, tmp_path):
    workspace.record(
        DEMOS["breakout"].directories[0] / "rl_model_7841792_steps.zip", episodes=1, max_steps=400
    )
    workspace.embed(method="pca")
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url)
        wait_for_render(page)
        page.click(".actions .bar-row:has-text('LEFT')")
        expect(page.locator("#step-detail")).to_contain_text("for LEFT")
        method = page.locator("[data-view=explain]").input_value()
        page.keyboard.press("Space")
        page.wait_for_function("document.getElementById('step-detail').dataset.t > 20")
        page.keyboard.press("Space")
        episode_id, t = get_cursor(page)
        path = tmp_path / "attribution.png"
        options = ["--method", method, "--target", "left", "--out", path, "--workspace", workspace.store.root]
        subprocess.run([*COMMAND, "explain", episode_id, str(t), *options], check=True)
        expected = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
        assert np.abs(get_displayed_frame(page).astype(int) - expected).max() <= 1


def test_vector_attribution_shows_bar_per_feature(page, workspace):
    [agent] = workspace.record(PPO("MlpPolicy", "CartPole-v1", seed=0), "CartPole-v1", episodes=1)
    workspace.embed(method="pca")
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "explore?explain=integrated-gradients&target=value")
        values = workspace.explain(agent.episodes[0].id, 0, target="value").parts[""]
        expect(page.locator(".observation .bar-label").nth(2)).to_have_text("pole angle", timeout=90_000)
        expect(page.locator(".observation .bar-text")).to_have_text(
            [format_number(value) for value in values.tolist()]
        )
        page.select_option("[data-view=explain]", "sarfa")
        expect(page.locator("#step-detail")).to_contain_text("not the value")
