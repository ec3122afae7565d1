import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.spatial import KDTree

from rlvisitor.analysis.core.formatting import format_number
from tests.support.browser import (
    get_cursor,
    get_displayed_frame,
    get_embedding_pixel,
    serve_dashboard,
    wait_for_render,
)


def assert_views_agree(page, workspace):
    """Assert that the frame, metrics, action bars and both cursors display the step in the URL."""
    episode_id, t = get_cursor(page)
    episode, steps = workspace.episode(episode_id), workspace.steps()
    [row] = steps.index[(steps["episode"] == episode_id) & (steps["t"] == t)]
    assert np.array_equal(get_displayed_frame(page), episode.frames[t])
    chart, line = (
        page.locator("#reward .nsewdrag").first.bounding_box(),
        page.locator("#reward-cursor").bounding_box(),
    )
    assert line["x"] + 1 == pytest.approx(chart["x"] + chart["width"] * (row + 0.5) / len(steps), abs=1.5)
    assert page.locator("#time-slider input").input_value() == str(row)
    assert page.locator("[data-fact=cumulative_reward]").text_content() == format_number(
        episode.rewards[: t + 1].sum()
    )
    assert page.locator(".actions .bar-text").all_text_contents() == [
        format_number(q) for q in episode.arrays["q_values"][t]
    ]
    action_names = workspace.agents()[0].spec.action.names
    assert page.locator(".actions .chosen .bar-label").all_text_contents() == [
        action_names[episode.actions[t]]
    ]
    red, green, blue = map(
        int,
        page.locator(".chosen .bar-tick")
        .evaluate("e => getComputedStyle(e).backgroundColor")[4:-1]
        .split(","),
    )
    assert green > max(red, blue)
    overlay = page.locator("#map-overlay")
    cursor_position = np.array(overlay.get_attribute("data-cursor").split(","), float) + [
        overlay.bounding_box()[axis] for axis in "xy"
    ]
    np.testing.assert_allclose(
        cursor_position, get_embedding_pixel(page, *steps.loc[row, ["x", "y"]]), atol=1.5
    )


def test_first_visit_records_demo_and_plays_episode(page, workspace):
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url)
        expect(page.locator("#welcome .demo")).to_have_count(5)
        expect(page.locator(".job")).to_contain_text("Seaquest demo")
        # UMAP would compile for several more minutes. The embedding tests check that it replaces the preview.
        page.locator(".job", has_text="UMAP").get_by_text("Cancel").click(timeout=480_000)
        page.click(".job >> text=Dismiss")
        expect(page.locator(".job")).to_have_count(0)
        expect(page.locator("#map-status")).not_to_contain_text("not placed")
        expect(page.locator(".agent-card")).to_have_count(5)
        assert [len(agent.episodes) for agent in workspace.agents()] == [5] * 5
        wait_for_render(page)

        # Click the state with the most distant nearest neighbour, so that the click is unambiguous.
        steps = workspace.steps().query("100 < t and steps_to_end > 200")
        pixels = np.column_stack(get_embedding_pixel(page, *workspace.steps()[["x", "y"]].to_numpy().T))
        box = page.locator("#map").bounding_box()
        central_rows = steps.index[
            (
                np.abs(pixels[steps.index] - [box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])
                < [box["width"] / 2.2, box["height"] / 2.2]
            ).all(axis=1)
        ]
        row = central_rows[KDTree(pixels).query(pixels[central_rows], 2)[0][:, 1].argmax()]
        page.mouse.click(*pixels[row].round().tolist())
        expect(page.locator("#step-detail")).to_have_attribute("data-t", str(steps.loc[row, "t"]))
        episode, start = get_cursor(page)
        assert episode == steps.loc[row, "episode"]
        assert_views_agree(page, workspace)

        page.keyboard.press("Space")
        page.wait_for_function(f"document.getElementById('step-detail').dataset.t > {start + 30}")
        page.keyboard.press("Space")
        assert get_cursor(page)[0] == episode
        assert_views_agree(page, workspace)
