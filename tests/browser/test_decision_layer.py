import json
import subprocess

from playwright.sync_api import expect

from tests.support.browser import COMMAND, serve_dashboard, wait_for_render
from tests.support.envs import Corridor, move_right


def test_decision_layer_lists_divergence_and_moves_cursor(page, workspace):
    workspace.record(move_right, Corridor, episodes=2, max_steps=10, name="walker")
    workspace.record(
        lambda observation: int(observation[0] < 4), Corridor, episodes=2, max_steps=10, name="quitter"
    )
    workspace.embed(method="columns", x="t", y="obs_0")
    process = subprocess.run(
        [*COMMAND, "decisions", "--json", "--workspace", workspace.store.root], capture_output=True
    )
    assert [(point["t"], point["score"]) for point in json.loads(process.stdout)["decisions"]] == [(4, 4)]
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url)
        wait_for_render(page)
        page.select_option("[data-view=layer]", "decisions")
        expect(page.locator("#map-status")).to_have_text("40 states merged into 15 nodes")
        expect(page.locator(".decision-point .branch")).to_have_count(2)
        page.click(".branch[title^=quitter]")
        expect(page.locator("#step-detail")).to_have_attribute("data-t", "4")
        expect(page.locator(".step-title")).to_contain_text("quitter")
        page.click(".card-name:has-text('walker')")
        expect(page.locator("#legend")).to_contain_text("never diverge")
