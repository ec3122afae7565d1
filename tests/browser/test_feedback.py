import socket
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from tests.support.browser import serve_dashboard
from tests.support.envs import create_linear_policy


def start_session(page, url):
    page.goto(url + "teach")
    expect(page.locator("#teach-trainer")).to_contain_text("You")
    page.click("#teach-submit")
    expect(page.locator("#session-status")).to_contain_text("Paused", timeout=60_000)
    return parse_qs(urlsplit(page.url).query)["lesson"][0]


def test_feedback_credits_displayed_step_and_survives_reload_and_restart(page, browser, workspace):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ("--no-demo", "--port", str(listener.getsockname()[1]))
    feedback_counts = page.locator("#session-summary")
    with serve_dashboard(workspace.store.root, *options) as url:
        session_id = start_session(page, url)
        page.keyboard.press("g")
        expect(page.locator("#session-status")).to_contain_text("no step to give feedback on")
        page.keyboard.press("Space")
        expect(page.locator("#session-stage")).to_have_attribute("data-step", "0")
        page.keyboard.press("Space")
        page.wait_for_timeout(900)
        step = int(page.locator("#session-stage").get_attribute("data-step"))
        for _ in range(5):
            page.keyboard.down("b")
        page.keyboard.up("b")
        expect(feedback_counts).to_contain_text("0 good, 1 bad")
        expect(page.locator("#session-bars .chosen .bar-text")).to_have_text("-0.20")
        assert workspace.feedback()[["t", "feedback", "credit"]].values.tolist() == [[step, -1, 1]]
        page.keyboard.press("u")
        expect(page.locator("#session-bars .chosen .bar-text")).to_have_text("+0.00")
        with browser.new_page() as other_page:
            assert start_session(other_page, url) != session_id
            expect(other_page.locator("#session-summary")).to_contain_text("0 good, 0 bad")
    for key in "bug":
        page.keyboard.press(key)
    expect(page.locator("#session-status")).to_contain_text("does not answer")
    session_url = page.url
    page.goto("about:blank")
    with serve_dashboard(workspace.store.root, *options):
        page.goto(session_url)
        expect(feedback_counts).to_contain_text("1 good, 0 bad", timeout=60_000)
        expect(page.locator("#session-bars .chosen .bar-text")).to_have_text("+0.20")
        page.select_option("#teach-trainer", "shortest-path")
        page.click("#teach-submit")
        expect(page.locator("#session .tag")).to_have_text("Simulated feedback")
        expect(page.locator("#session-status")).to_contain_text("Paused")
        page.select_option("[data-view=pace]", "300")
        page.click("[data-feedback=play]")
        expect(page.locator("#session-returns .js-line").first).to_be_attached()
        page.click("text=Save policy")
        expect(page.locator(".session-row[aria-current] >> text=Explore")).to_be_visible(timeout=60_000)
        page.locator(".session-row:not([aria-current]) .square").first.click()
        page.click("#delete-confirm")
        expect(page.locator(".session-row")).to_have_count(2)
        page.click(".session-row[aria-current] .square")
        page.click("#delete-confirm")
        expect(page.locator("#session-stage")).to_have_count(0)


def test_correct_highlight_and_open_comparison(page, workspace):
    [agent] = workspace.record(
        create_linear_policy(0, 0.5, 3, 1), "CartPole-v1", episodes=2, max_steps=60, outputs="logits"
    )
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "highlights")
        page.locator(".correctable >> text=Correct").first.click()
        step_count = (clip := workspace.highlights(agent.id, diverse=True).clips[0]).end - clip.start
        expect(page.locator("#correction h2")).to_have_text(f"Correct {step_count} steps of")
        page.select_option("[data-view=instead]", "LEFT")
        page.click("text=Correct a copy")
        expect(page.locator("#corrected")).to_contain_text(f"100% of the {step_count} steps", timeout=60_000)
        page.click("text=Before and after in Compare")
        [_, copy] = workspace.agents()
        expect(page.locator(".track")).to_have_count(2)
        assert (page.locator("[data-view=a]").input_value(), page.locator("[data-view=b]").input_value()) == (
            agent.id,
            copy.id,
        )
        page.go_back()
        expect(page.locator("[data-view=instead]")).to_have_value("LEFT")
        expect(page.locator("#corrected")).to_contain_text(f"100% of the {step_count} steps")
