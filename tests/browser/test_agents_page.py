import psutil
from playwright.sync_api import expect
from stable_baselines3 import PPO

from tests.support.browser import serve_dashboard, wait_for_render
from tests.support.envs import Corridor, move_right

JOB_TIMEOUT = {"timeout": 200_000}


def test_agents_page_records_embeds_and_deletes(page, workspace, tmp_path):
    PPO("MlpPolicy", "CartPole-v1", seed=0).save(tmp_path / "mine.zip")
    with serve_dashboard(workspace.store.root, "--no-demo", "--folder", str(tmp_path)) as url:
        page.goto(url + "agents")
        expect(page.locator("#agents")).to_contain_text("No agents yet")
        page.fill("#record-source", f'"{tmp_path / "mine.zip"}"')
        page.click("#record-submit")
        expect(page.locator(".job[data-state=failed]")).to_contain_text(
            "names its environment", **JOB_TIMEOUT
        )
        page.click(".job >> text=Dismiss")

        page.fill("#record-env", "CartPole-v1")
        page.fill("#record-episodes", "2")
        page.fill("#record-seed", "7")
        page.click(".more summary")
        page.select_option("#record-policy", "sampled")
        page.click("#record-submit")
        episode_count_cell = page.locator("tr[data-agent] td").nth(1)
        expect(episode_count_cell).to_have_text("2", **JOB_TIMEOUT)
        # The button ignores the form, even if that is invalid.
        page.select_option("#record-policy", "greedy")
        page.fill("#record-max_steps", "3")
        page.fill("#record-env_args", "not an argument")
        page.click("[aria-label^='Record more']")
        expect(episode_count_cell).to_have_text("7", **JOB_TIMEOUT)
        assert [group.name for group in workspace.agents()[0].conditions] == ["sampled"]
        assert [(info.seed, info.greedy) for info in workspace.agents()[0].episodes] == [
            (seed, False) for seed in range(7, 14)
        ]

        page.select_option("#embed-method", "columns")
        page.select_option("#embed-x", "obs_pole angle")
        page.select_option("#embed-y", "value")
        page.click("#embed-submit")
        expect(page.locator(".map-row")).to_contain_text("Value against pole angle", **JOB_TIMEOUT)
        page.click("#agents >> text=Explore")
        wait_for_render(page)
        expect(page.locator("#map .ytitle")).to_have_text("Value")
        expect(page.locator(".actions[data-kind=probabilities] .bar-label")).to_have_text(["LEFT", "RIGHT"])

        page.click("nav >> text=Agents")
        page.click("tr[data-agent] [aria-label^=Delete]")
        expect(page.get_by_role("dialog")).to_be_visible()
        page.keyboard.press("Escape")
        expect(page.get_by_role("dialog")).to_have_count(0)
        page.click("tr[data-agent] [aria-label^=Delete]")
        page.click("#delete-cancel")
        assert len(workspace.agents()) == 1
        page.click("tr[data-agent] [aria-label^=Delete]")
        page.click("#delete-confirm")
        expect(page.locator("#agents")).to_contain_text("No agents yet")
        assert workspace.agents() == []


def test_job_tray_shows_queued_cancelled_and_killed_jobs(page, workspace):
    with serve_dashboard(workspace.store.root, "--no-demo", env={"RLVISITOR_MAX_JOBS": "1"}) as url:
        page.goto(url + "agents")
        jobs = page.locator(".job")
        for count, name in enumerate(("Breakout", "Seaquest"), start=1):
            page.click(f"#sidebar .demo:has-text('{name}')")
            expect(jobs).to_have_count(count)
        expect(jobs.first).to_contain_text("Record", **JOB_TIMEOUT)
        expect(jobs.last).to_contain_text("Waiting")
        jobs.first.get_by_text("Cancel").click()
        expect(jobs.last).to_contain_text("Record", **JOB_TIMEOUT)
        [worker] = [
            child
            for child in psutil.Process().children(recursive=True)
            if child.status() != psutil.STATUS_ZOMBIE and "rlvisitor.app.jobs.worker" in child.cmdline()
        ]
        worker.kill()
        expect(page.locator(".job[data-state=failed]")).to_contain_text("killed")


def test_open_page_embeds_new_episodes(page, workspace):
    workspace.record(move_right, Corridor, episodes=1, name="first")
    workspace.embed(method="pca")
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url)
        expect(page.locator("#map-status")).to_have_text("10 states in view")
        workspace.record(move_right, Corridor, episodes=1, name="second")
        expect(page.locator(".agent-card")).to_have_count(2)
        expect(page.locator("#map-status")).to_have_text("20 states in view", **JOB_TIMEOUT)


def test_agent_lists_are_paginated_and_searchable(page, workspace):
    for index in range(200):
        workspace.record(move_right, Corridor(2), episodes=1, name=f"agent {index:03}", frames=False)
    workspace.embed(method="pca")
    with serve_dashboard(workspace.store.root) as url:
        for path, rows in (("agents", "tr[data-agent]"), ("explore", ".agent-card")):
            page.goto(url + path)
            page.click("[aria-label='Previous page']")
            expect(page.locator(rows).last).to_contain_text("agent 199")
            page.fill(".search input", "AGENT 137")
            expect(page.locator(rows)).to_contain_text(["agent 137"])
            expect(page.locator(rows)).to_have_count(1)


def test_explore_reports_and_skips_corrupt_episode(page, workspace):
    workspace.record(move_right, Corridor, episodes=2, name="walker")
    workspace.embed(method="pca")
    file = next(workspace.store.root.glob("agents/*/episodes/s1-*.zip"))
    file.write_bytes(file.read_bytes().replace(b"PAR1", b"XXXX"))
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url)
        expect(page.locator("#map-status")).to_have_text("10 states in view")
        expect(page.locator(".job")).to_contain_text(f"{file.name} is corrupt")
