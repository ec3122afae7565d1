"""A finding shows its condition, and its link selects that condition's steps."""

from playwright.sync_api import expect

from tests.support.browser import serve_dashboard


def test_finding_link_selects_its_condition(page, workspace):
    for env_args in ({}, {"sutton_barto_reward": True}):
        workspace.record(
            lambda state: int(state[2] > 0),
            "CartPole-v1",
            episodes=3,
            name="run",
            env_args=env_args,
            frames=False,
        )
    workspace.embed(method="pca")
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "explore?panel=findings")
        failures = page.locator(".finding[data-kind=failure]")
        expect(failures.locator(".finding-condition")).to_have_text(
            ["Condition: as recorded", "Condition: as recorded, sutton_barto_reward=True"]
        )
        failures.last.get_by_text("See the steps").click()
        expect(page.locator("#selection-count")).to_contain_text("60 of")
        expect(page.locator(".finding[aria-current]")).to_contain_text("sutton_barto_reward=True")
