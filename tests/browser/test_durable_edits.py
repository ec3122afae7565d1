"""Typed text survives navigation, and undo, merge and delete report what they affect."""

from functools import partial

import pytest
from playwright.sync_api import expect

from tests.support.browser import serve_dashboard, wait_for_render
from tests.support.envs import Corridor, move_right

NOTES_ROUTE = "**/media/notes/*"


@pytest.fixture
def agent(workspace):
    [agent] = workspace.record(move_right, Corridor(20), episodes=2, name="walker")
    workspace.embed(method="pca")
    return agent


def read_labels(workspace):
    return [(label.name, label.note) for label in workspace.labels]


def open_label_menu(page):
    if not page.locator("#label-list").is_visible():
        page.click("summary:text('Labels')")


def test_description_and_tags_are_saved_as_typed(page, workspace, agent):
    description, status = page.locator("#card-description"), page.locator("#card-saved")

    def save_conflicting_description(text, route, _request):
        workspace.describe(agent, text)
        route.continue_()

    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "agents")
        page.goto(url + f"explore?open={agent.id}")
        description.press_sequentially("Falls left.", delay=80)
        expect(status).to_have_text("Saved.")
        expect(description).to_be_focused()
        assert workspace.agents()[0].notes.description == "Falls left."

        description.press_sequentially(" Often.")
        page.reload()
        expect(description).to_have_value("Falls left. Often.")
        page.locator("#card-tags").press_sequentially("slow, v2")
        page.go_back()
        expect(page.locator("#agents .tag")).to_have_text(["slow", "v2"])
        assert workspace.agents()[0].notes.description == "Falls left. Often."

        page.goto(url + f"explore?open={agent.id}")
        page.route(NOTES_ROUTE, lambda route: route.abort())
        description.fill("Typed offline.")
        expect(status).to_contain_text("does not respond")
        page.reload()
        expect(description).to_have_value("Typed offline.")
        page.unroute(NOTES_ROUTE)
        expect(status).to_have_text("Saved.")
        assert workspace.agents()[0].notes.description == "Typed offline."

        for concurrent_text, button_label, expected in (
            ("A", "Replace it with mine", "Mine."),
            ("B", "Use theirs", "B"),
        ):
            page.route(NOTES_ROUTE, partial(save_conflicting_description, concurrent_text), times=1)
            description.fill("Mine." if concurrent_text == "A" else "Mine again.")
            expect(status).to_contain_text(f"meanwhile, to “{concurrent_text}”")
            assert workspace.agents()[0].notes.description == concurrent_text
            status.get_by_text(button_label).click()
            expect(status).to_have_text("Saved.")
            expect(description).to_have_value(expected)
            assert workspace.agents()[0].notes.description == expected


def test_label_dialog_keeps_text_and_confirms_merge_and_delete(page, workspace, agent):
    workspace.labels.add("old", {agent.episodes[1].id: [(3, 5)]}, "first")
    dialog = page.get_by_role("dialog")
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "explore")
        wait_for_render(page)
        page.click("summary:text('Labels')")
        page.click("text=Add a label")
        page.fill("#label-name", "Life lost")
        page.fill("#label-note", "second")
        page.keyboard.press("Escape")
        page.mouse.click(5, 5)
        expect(dialog).to_be_visible()
        page.reload()
        expect(page.locator("#label-note")).to_have_value("second")
        page.click("#label-save")
        expect(page.locator("#label-error")).to_contain_text("automatic label")
        page.fill("#label-name", "new")
        page.click("#label-save")
        expect(dialog).to_have_count(0)
        assert read_labels(workspace) == [("old", "first"), ("new", "second")]
        page.reload()
        wait_for_render(page)
        expect(dialog).to_have_count(0)

        open_label_menu(page)
        page.click("[aria-label='Edit new']")
        page.fill("#label-name", "old")
        page.click("#label-save")
        expect(page.locator("#label-prompt")).to_contain_text("A label named 'old' exists")
        assert len(read_labels(workspace)) == 2
        page.click("#label-confirm")
        expect(dialog).to_have_count(0)
        assert read_labels(workspace) == [("old", "first\nsecond")]

        open_label_menu(page)
        expect(page.locator("#label-list")).not_to_contain_text("new")
        page.click("[aria-label='Edit old']")
        expect(page.locator("#label-confirm")).to_be_hidden()
        page.click("#label-delete")
        expect(page.locator("#label-prompt")).to_contain_text("Delete 'old' and its note")
        assert len(read_labels(workspace)) == 1
        page.click("#label-confirm")
        expect(dialog).to_have_count(0)
        assert read_labels(workspace) == []


def test_undo_in_another_environment_is_named_and_redone_after_a_reload(page, workspace, agent):
    workspace.labels.add("stuck", {agent.episodes[0].id: [(3, 5)]}, "a note")
    workspace.record(move_right, "CartPole-v1", episodes=1, frames=False)
    workspace.embed(method="pca")
    expected = "add 'stuck' (2 steps and a note) in Corridor"
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "explore")
        open_label_menu(page)
        expect(page.locator(".label-row.absent")).to_have_text("stuck")
        expect(page.locator("#label-undo small")).to_have_text(expected)
        page.click("#label-undo button")
        expect(page.locator("#label-redo small")).to_have_text(expected)
        assert read_labels(workspace) == []
        page.reload()
        open_label_menu(page)
        page.click("#label-redo button")
        expect(page.locator("#label-undo small")).to_have_text(expected)
        assert read_labels(workspace) == [("stuck", "a note")]


def test_redo_is_offered_after_undo_to_displayed_revision(page, workspace, agent):
    workspace.labels.add("first", {agent.episodes[0].id: [(0, 1)]})
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "explore")
        open_label_menu(page)
        expect(page.locator("#label-undo small")).to_contain_text("first")
        workspace.labels.add("second", {agent.episodes[0].id: [(3, 5)]})
        expect(page.locator("#label-undo small")).to_contain_text("second")
        page.click("#label-undo button")
        expect(page.locator("#label-redo small")).to_contain_text("second")


def test_delete_dialog_lists_dependants_and_confirms_rollout_sets(page, workspace, agent):
    workspace.labels.add("<b>stuck</b>", {agent.episodes[0].id: [(3, 5)]})
    workspace.describe(agent, "Took a week.")
    workspace.outcomes("swm", rollouts=4, horizon=5)
    [rollout_set] = workspace.outcome_sets()
    confirmation = page.locator("#delete-prompt")
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "agents")
        page.click("tr[data-agent] [aria-label^=Delete]")
        expect(confirmation.locator("li")).to_contain_text(
            ["Took a week.", "'<b>stuck</b>' has 2 of", "Map PCA"]
        )
        page.click("#delete-cancel")

        page.goto(url + f"outcomes?domain=swm&set={rollout_set.id}")
        page.click("[aria-label='Delete this set']")
        expect(confirmation).to_contain_text(rollout_set.title)
        assert len(workspace.outcome_sets()) == 1
        page.click("#delete-confirm")
        expect(page.locator("[aria-label='Delete this set']")).to_have_count(0)
        assert workspace.outcome_sets() == []
        assert page.evaluate("rlvisitor.getParam('set')") is None
