import numpy as np
import pytest
from playwright.sync_api import expect

from rlvisitor import Workspace
from tests.support.browser import get_cursor, serve_dashboard, wait_for_render
from tests.support.envs import create_linear_policy

XSS_PAYLOAD = "</script><img src=x onerror=document.title='ran'>"


@pytest.fixture(scope="module")
def regressed_run(tmp_path_factory):
    """A served workspace with a good CartPole checkpoint and a later, poor one."""
    workspace = Workspace(tmp_path_factory.mktemp("run"))
    for step, weights in ((1000, (0.1, 0.5, 10, 2)), (2000, (0, 0, 1, 0))):
        workspace.record(
            create_linear_policy(*weights),
            "CartPole-v1",
            episodes=5,
            name="run",
            step=step,
            outputs="q_values",
        )
    workspace.embed(method="pca")
    with serve_dashboard(workspace.store.root) as url:
        yield workspace, url, *workspace.agents()


def test_regression_finding_links_to_synchronised_replay(page, regressed_run):
    workspace, url, good, poor = regressed_run
    page.goto(url + "agents")
    page.click(".finding[data-kind=regression] >> text=Compare")
    expect(page.locator(".pair-comparison p")).to_contain_text("1k steps outperforms 2k steps")
    page.select_option("[data-view=seed]", "3")
    episodes = [workspace.episode(agent.episodes[3].id) for agent in (good, poor)]
    shorter_length = len(episodes[1])
    divergence_step = int(np.argmax(episodes[0].actions[:shorter_length] != episodes[1].actions))
    expect(page.locator(".track").last).to_have_attribute("data-episode", episodes[1].info.id)
    page.click(f"text=first differing action, step {divergence_step}")
    expect(page.locator(f".track[data-t='{divergence_step}']")).to_have_count(2)
    names = [good.spec.action.names[episode.actions[divergence_step]] for episode in episodes]
    expect(page.locator(".track .chosen .bar-label")).to_have_text(names)

    page.select_option("[data-view=seed]", "1")
    expect(page.locator(".track").last).to_have_attribute("data-episode", poor.episodes[1].id)
    page.go_back()
    expect(page.locator(".track").last).to_have_attribute("data-episode", episodes[1].info.id)
    expect(page.locator(f".track[data-t='{divergence_step}']")).to_have_count(2)

    page.keyboard.press("Space")
    expect(page.locator(".track").last).to_have_attribute("data-ended", "true")
    page.keyboard.press("Space")
    assert int(page.locator(".track").last.get_attribute("data-t")) == shorter_length - 1
    assert int(page.locator(".track").first.get_attribute("data-t")) >= shorter_length

    expect(page.locator(".divergence")).to_have_count(5, timeout=60_000)
    page.wait_for_function(
        "[...document.querySelectorAll('.divergence img')].every((image) => image.naturalWidth)"
    )
    clip = workspace.disagreements(good.id, poor.id).clips[0]
    page.click(".divergence >> nth=0")
    wait_for_render(page)
    assert get_cursor(page) == (clip.episode, clip.t)


def test_failure_finding_leads_to_policy_diff_and_what_if(page, regressed_run):
    workspace, url, good, _ = regressed_run
    [failure] = [finding for finding in workspace.findings() if finding.kind == "failure"]
    page.goto(url + "explore?panel=findings")
    page.click(".finding[data-kind=failure] >> text=See the steps")
    expect(page.locator("#selection-count")).to_contain_text("100 of")
    wait_for_render(page)
    assert get_cursor(page) == (failure.episode, failure.start)
    expect(page.locator(".finding[aria-current]")).to_have_attribute("data-kind", "failure")

    page.click("[data-choice=training]")
    expect(page.locator("#training")).to_contain_text("The 100 states selected", timeout=60_000)
    expected = workspace.diff(link=page.url).stances
    trace_values = page.wait_for_function(
        "document.querySelector('#training .js-plotly-plot')?._fullData?.map(({ y }) => [...y])"
    )
    assert trace_values.json_value()[-1] == pytest.approx([summary.value for summary in expected])
    page.click("#training >> text=disagreement")
    expect(page.locator("#legend .ticks span").last).to_have_text("1")

    page.click("[data-choice=what-if]")
    page.select_option("#what-if-form [name=agent]", good.id)
    page.click("#what-if-form button")
    expect(page.locator("#branches")).to_be_visible(timeout=60_000)
    result = workspace.what_if(failure.episode, failure.start, agent=good.id)
    expect(page.locator("#what-if p").first).to_have_text(result.sentence)
    page.wait_for_function(
        """() => {
            const canvas = document.getElementById("map-overlay");
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            return data.some((red, index) => index % 4 === 0 && red === 214 && data[index + 1] === 51);
        }"""
    )
    page.click("#what-if >> text=Clear")
    page.select_option("#what-if-form [name=agent]", "")
    page.go_back()
    expect(page.locator("#what-if-form [name=agent]")).to_have_value(good.id)


def test_report_opens_offline_and_escapes_user_text(browser, page, regressed_run, tmp_path):
    workspace, url, good, _ = regressed_run
    workspace.labels.add(XSS_PAYLOAD, {good.episodes[0].id: [(0, 300)]}, f"A note\n{XSS_PAYLOAD}")
    workspace.describe(good.id, f"<b>{XSS_PAYLOAD}", ["<i>"])
    page.goto(url + "agents")
    with page.expect_download(timeout=60_000) as download:
        page.click("text=Report")
    download.value.save_as(tmp_path / "report.html")
    with browser.new_context(offline=True) as context:
        report, errors = context.new_page(), []
        report.on("console", lambda message: errors.append(message.text))
        report.on("pageerror", lambda error: errors.append(error.message))
        report.goto((tmp_path / "report.html").as_uri())
        expect(report.locator(".figure image")).to_have_count(2)
        expect(report.locator(".figure .legend2text", has_text=XSS_PAYLOAD)).to_have_count(1)
        expect(report.locator(".note")).to_have_text([f"A note {XSS_PAYLOAD}", f"<b>{XSS_PAYLOAD}"])
        expect(report.locator(".finding small").first).to_have_text("300 steps in 1 episode of 1k steps")
        expect(report.locator(".contrast img")).to_have_count(3)
        expect(report.locator(".printed-card")).to_have_count(2)
        expect(report.locator(".finding:has(.level)").first).to_contain_text("dropped since 1k steps")
        assert (
            report.evaluate(
                "[...document.querySelectorAll('.video img')].map((image) => image.naturalWidth > 0)"
            )
            == [True] * 5
        )
        assert (report.title(), errors) == ("CartPole-v1", [])


def test_compare_uses_one_condition_and_record_more_keeps_pair(page, workspace):
    def record_agent(name, weights, **options):
        policy = create_linear_policy(*weights)
        options |= {"episodes": 2, "name": name, "outputs": "q_values", "frames": False}
        return workspace.record(policy, "CartPole-v1", **options)[0]

    for name, weights in (("left", (0, 0, -1, 0)), ("poor", (0, 0, 1, 0))):
        record_agent(name, weights)
        record_agent(name, weights, seed=5, max_steps=3)
    left, poor = workspace.agents()
    capped_name = "deterministic, max 3 steps"
    with serve_dashboard(workspace.store.root) as url:
        page.goto(url + "compare")
        expect(page.locator(".scores tbody tr").first).to_contain_text("interval needs 8 more")
        page.select_option("[data-view=condition]", capped_name)
        expect(page.locator(".pair-comparison p")).to_contain_text("the same return in all 2 episodes")
        expect(page.locator("[data-view=seed] option")).to_have_text(
            ["5 (returns 3 · 3)", "6 (returns 3 · 3)"]
        )
        page.click("text=Record 10 more of each")
        expect(page.locator(".pair-comparison p")).to_contain_text("in all 12 episodes", timeout=90_000)
        assert f"a={left.id}&b={poor.id}" in page.url
        assert [len(agent.find_group(capped_name).episodes) for agent in workspace.agents()] == [12, 12]
        page.select_option("[data-view=b]", left.id)
        expect(page.locator(".pair-comparison p")).to_contain_text("no step cap against max 3 steps")
