"""Importing through the page, the load check, and checkpoints that appear during training."""

from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect
from stable_baselines3 import PPO

from rlvisitor import VisitorCallback, Workspace
from tests.support.browser import get_cursor, get_displayed_frame, serve_dashboard, wait_for_render
from tests.support.files import save_zoo_run

LAPS_CSV = "Lap;east;north;mood\n" + "".join(
    f"{lap};{t},5;{t * lap};<b>{'calm' if t else 'keen'}\n" for lap in (1, 2) for t in range(3)
)


@pytest.fixture(scope="module")
def dashboard(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("user_data") / "workspace")
    with serve_dashboard(
        workspace.store.root, "--no-demo", "--folder", str(tmp_path_factory.getbasetemp())
    ) as url:
        yield SimpleNamespace(url=url, workspace=workspace)


def test_upload_with_manual_columns_opens_without_rewards_or_actions(page, dashboard):
    def upload_table():
        with page.expect_file_chooser() as chooser:
            page.click(".drop")
        chooser.value.set_files({"name": "laps.csv", "mimeType": "text/csv", "buffer": LAPS_CSV.encode()})
        expect(page.locator("#import-title")).to_have_text("Import laps.csv")

    page.goto(dashboard.url + "agents")
    upload_table()
    page.click("#import-submit")
    expect(page.locator(".job[data-state=failed]")).to_contain_text(
        "Cannot load laps.csv: no column identifies a row's episode"
    )
    page.click(".job >> text=Dismiss")
    upload_table()
    page.select_option("#import-episode", "Lap")
    page.click("#import-submit")
    page.click(".job >> text=Open")
    wait_for_render(page)
    assert dashboard.workspace.steps("laps")[["x", "y"]].to_numpy().tolist() == [
        [t + 0.5, t * lap] for lap in (1, 2) for t in range(3)
    ]
    expect(page.locator("#reward-caption")).to_contain_text("have no rewards")
    expect(page.locator(".observation .bar-label")).to_have_text(["east", "north"])
    page.select_option("[data-view=colour]", label="mood")
    expect(page.locator("#legend .legend-entry")).to_have_text(["<b>keen", "<b>calm"])
    page.click(".agent-card .square")
    expect(page.locator(".pipeline")).to_contain_text("State: east, north")
    page.select_option("[data-view=layer]", "decisions")
    expect(page.locator("#map-status")).to_contain_text("merged")
    expect(page.locator("[data-view=colour]")).to_have_count(0)
    page.click("summary >> text=Display")
    page.select_option("[data-view=under]", "true")
    expect(page.locator("[data-view=colour]")).to_have_count(1)
    page.click("nav >> text=Compare")
    expect(page.locator(".scores td")).to_have_text(["laps", "2", "–", "–", "No rewards were recorded."])


def test_record_with_env_args_shows_load_check_and_replayed_frames(page, dashboard, tmp_path):
    model = PPO("MlpPolicy", "MountainCar-v0", seed=0)
    model.num_timesteps = 2000
    save_zoo_run(tmp_path / "run", model, "MountainCar-v0", args={"eval_env_kwargs": {"goal_velocity": 0.01}})
    np.savez(
        tmp_path / "run" / "evaluations.npz", timesteps=[1000, 2000], results=[[-150, -150], [-100, -100]]
    )
    page.goto(dashboard.url + "agents")
    page.fill("#record-source", str(tmp_path / "run"))
    page.fill("#record-episodes", "1")
    page.click(".more summary")
    page.fill("#record-env_args", "goal_velocity")
    page.click("#record-submit")
    expect(page.locator("#record-error")).to_contain_text("name=value")
    page.fill("#record-env_args", "goal_velocity=0.01")
    page.click("#record-submit")
    expect(page.locator(".agents .error")).to_contain_text("well below the -100 ± 0", timeout=60_000)
    dashboard.workspace.embed("MountainCar-v0", method="pca")
    page.click("tr:has(.error) .agent-link")
    expect(page.locator(".training-curve")).to_contain_text("evaluations.npz")
    expect(page.locator(".pipeline")).to_contain_text("goal_velocity=0.01")
    # A frame is drawn at half resolution if its element is smaller than that, and in full on a HiDPI screen.
    expect(page.locator(".step-image canvas")).to_have_attribute("width", "300")
    page.evaluate("window.devicePixelRatio = 2")
    page.locator("#time-slider input").fill("60")
    episode, t = get_cursor(page)
    assert np.array_equal(get_displayed_frame(page), dashboard.workspace.episode(episode).frames[t])


def test_checkpoints_appear_in_open_page_during_training(page, dashboard):
    page.goto(dashboard.url + "agents")
    rows, checked_timesteps = page.locator("section:has(h2:text-is('CartPole-v1')) tr[data-agent]"), []

    class RowCountCallback(VisitorCallback):
        def _on_rollout_end(self):
            # The last checkpoint is stored after the last update.
            expect(rows).to_have_count({64: 2, 128: 3, 192: 3}[self.num_timesteps])
            checked_timesteps.append(self.num_timesteps)

    PPO("MlpPolicy", "CartPole-v1", n_steps=64).learn(
        192, RowCountCallback(dashboard.workspace, "CartPole-v1", every=64, episodes=1)
    )
    assert checked_timesteps == [64, 128, 192]
    expect(rows).to_have_count(4)
