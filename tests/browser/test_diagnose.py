from playwright.sync_api import expect

from tests.support.browser import serve_dashboard
from tests.support.diagnoses import create_cause_result, create_result, save_diagnosis
from tests.support.stored_agents import add_stump


def test_stress_test_runs_as_job_and_opens_episodes(page, workspace):
    workspace.record(lambda _observation: 0, "CartPole-v1", episodes=1, frames=False, name="left")
    agent_id = add_stump(workspace)
    page.set_viewport_size({"width": 1024, "height": 768})
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "diagnose")
        page.click("[data-choice=stress]")
        expect(page.locator("#stress-results")).to_contain_text("No stress test yet")
        assert page.locator("#rlvisitor > nav").evaluate("nav => nav.scrollWidth <= innerWidth")
        page.fill("#stress-perturbations", "action-delay=-1")
        page.click("#stress-run")
        expect(page.locator("#stress-error")).to_contain_text("an integer from 0 to 1000")
        page.fill("#stress-perturbations", "action-noise=0,1; action-delay=5")
        page.click("#stress-run")
        sentences = page.locator(".stress-sentence")
        expect(sentences.last).to_contain_text("Breaks at 5: return falls", timeout=120_000)
        expect(page.locator("#stress-results .waiting")).to_be_hidden(timeout=120_000)

        page.reload()
        point = page.locator("#stress-1-return .point").last
        expect(point).to_be_visible()
        point.hover(force=True)
        expect(page.locator(".hovertext")).to_contain_text("20 episodes")
        point.click(force=True)
        page.wait_for_url("**/explore?*")
        expected_focus = [f"agent:{agent_id}", "condition:deterministic, action-delay=5"]
        assert page.evaluate("new URLSearchParams(location.search).getAll('focus')") == expected_focus

        page.click("nav >> text=Agents")
        page.click("text=2 perturbed conditions")
        expect(sentences).to_have_count(2)
        page.select_option("[data-view=agent]", index=0)
        expect(page.locator("#stress-results")).to_contain_text("but not its policy")
        expect(page.locator("#stress-run")).to_be_disabled()


def test_results_arrive_in_place_and_a_job_replaces_them(page, workspace):
    store, agent_id = workspace.store, add_stump(workspace)
    delay = create_cause_result(store, agent_id, "perturbation-sensitivity", "action-delay")
    hacking = create_cause_result(store, agent_id, "reward-hacking", "<b>reward</b>")
    passed = create_result("protocol", "passed", details=("Sampling changes nothing.",))
    save_diagnosis(store, agent_id, delay, passed, create_result("rewards", "running"), is_finished=False)
    with serve_dashboard(store.root) as url:
        page.goto(url + "diagnose")
        expect(page.locator("#diagnosis")).to_contain_text("Not finishedRewards")
        clip = page.wait_for_selector(".cause img[data-loaded]")
        assert clip.evaluate("image => image.naturalWidth") > 0
        page.click("summary:has-text('Protocol')")

        save_diagnosis(store, agent_id, delay, passed, hacking)
        expect(page.locator(".cause header code")).to_have_text(["<b>reward</b>", "action-delay"])
        expect(page.locator(".cause .point")).to_have_count(4)
        assert clip.evaluate("image => image.isConnected")
        expect(page.get_by_text("Sampling changes nothing.")).to_be_visible()

        page.fill("#diagnose-seconds", "1")
        page.click("#diagnose-run")
        expect(page.locator(".verdict")).to_contain_text("has a mean return of", timeout=120_000)
        expect(page.locator(".job-progress")).to_be_hidden(timeout=120_000)
        assert workspace.diagnosis(agent_id).is_finished

        save_diagnosis(store, agent_id, hacking)
        page.click(".cause:has-text('Reward hacking') .clip")
        expect(page.locator("#step-detail")).to_have_attribute("data-episode", hacking.finding.episode)
        expect(page.locator("#findings .finding[aria-current]")).to_contain_text("Reward hacking")
