from playwright.sync_api import expect

from tests.support.browser import serve_dashboard
from tests.support.envs import Corridor, move_right


def test_change_before_the_first_poll_is_shown(page, workspace):
    workspace.record(move_right, Corridor(), episodes=1, name="first")
    blocked_polls = []

    def block_poll(route):
        if "poll.data" in route.request.post_data_json["output"]:
            blocked_polls.append(route)
        else:
            route.continue_()

    with serve_dashboard(workspace.store.root) as url:
        page.route("**/_dash-update-component*", block_poll)
        page.goto(url + "highlights")
        expect(page.locator("#first-clips .measure")).to_be_visible()
        expect(page.locator("[data-view=agent] option")).to_have_count(1)
        workspace.record(move_right, Corridor(), episodes=1, name="second")
        assert blocked_polls
        page.unroute("**/_dash-update-component*")
        expect(page.locator("[data-view=agent] option")).to_have_count(2)
