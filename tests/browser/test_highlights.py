import imageio_ffmpeg
import pytest
from playwright.sync_api import expect
from stable_baselines3 import PPO

from tests.support.browser import get_cursor, serve_dashboard, wait_for_render
from tests.support.envs import Corridor, move_with_q_values


def test_highlights_page_shows_two_agents_exports_video_and_links_to_explore(page, workspace):
    [agent] = workspace.record(move_with_q_values, Corridor(100), episodes=2, name="first")
    workspace.record(
        lambda state: int(state[0] < 5), Corridor(100), episodes=3, max_steps=20, name="<b>second"
    )
    workspace.embed(method="columns", x="t", y="obs_0")
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "highlights?count=2")
        expect(page.locator("#first-clips .measure")).to_contain_text("Q-value range")
        page.click("text=Most important")
        expect(page.locator(".clip small")).to_have_text(["seed 0, step 30", "seed 1, step 30"])
        page.wait_for_function(
            "[...document.querySelectorAll('.video img')].every((image) => image.naturalWidth)"
        )
        with page.expect_download() as download:
            page.click("#first-clips >> text=MP4")
        assert imageio_ffmpeg.count_frames_and_secs(download.value.path())[0] == 2 * (21 + 7)

        page.select_option("[data-view=other]", label="<b>second")
        expect(page.locator("#second-clips .measure")).to_contain_text("Reward change")
        page.click("#second-words >> text=is at most 4")
        expect(page.locator("#selection-count")).to_have_text("15 of 260 steps")
        page.go_back()
        expect(page.locator("[data-view=other] :checked")).to_have_text("<b>second")
        expect(page.locator("[data-view=diverse] [aria-pressed=true]")).to_have_text("Most important")
        page.click("#first-clips .clip >> nth=1")
        expect(page.locator("#selection-count")).to_have_text("21 of 260 steps")
        wait_for_render(page)
        assert get_cursor(page) == (agent.episodes[1].id, 30)
        expect(page.locator("[data-view=curve]")).to_have_value("importance")


def test_counterfactual_opens_from_gallery_and_follows_clicked_action(page, workspace):
    [agent] = workspace.record(PPO("MlpPolicy", "Acrobot-v1", seed=0), "Acrobot-v1", episodes=1, max_steps=60)
    workspace.embed(method="pca")
    names = agent.spec.action.names
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "highlights")
        page.select_option("[data-view=target]", names[0], timeout=90_000)
        expect(page.locator(".counterfactual .result-text")).to_contain_text([f"chose {names[0]}."] * 4)
        page.click(".state-links a >> nth=0")
        expect(page.locator("#counterfactual .result-text")).to_contain_text(f"chose {names[0]}.")
        wait_for_render(page)
        [other] = {*names[1:]} - {workspace.counterfactual(*get_cursor(page)).preferred}
        page.click(f".actions .bar-row >> nth={names.index(other)}")
        expect(page.locator("#counterfactual .result-text")).to_contain_text(f"chose {other}.")
        displayed_values = [
            float(text) for text in page.locator("#counterfactual td:nth-child(3)").all_text_contents()
        ]
        changes = workspace.counterfactual(*get_cursor(page), other).changes
        assert displayed_values == pytest.approx([change.after for change in changes], abs=0.02)
        page.click("[data-choice=agents]")
        expect(page.locator(".agent-card")).to_be_visible()


def test_rover_weights_update_demonstrations_and_recorded_one_opens_in_explore(page, workspace):
    workspace.record(move_with_q_values, Corridor(), episodes=1)
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "highlights")
        page.click("a:text('Objective')")
        page.select_option("[data-view=water]", "1.0")
        expected = workspace.demonstrations(weights=(0.5, -0.5, 1)).demonstrations
        expect(page.locator(".clip b")).to_contain_text(
            [f"Seed {demonstration.seed}," for demonstration in expected]
        )
        page.click("text=Record them")
        expect(page.locator("a.clip")).to_have_count(len(expected))
        page.click("a.clip >> nth=1")
        expect(page.locator("#step-detail")).to_contain_text(f"water 1) · seed {expected[1].seed}")
