"""The HTML of results, and its registration with IPython."""

import re
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest
from IPython.core.formatters import DisplayFormatter

from rlvisitor.analysis.diagnosis.experiments.result import ExperimentResult
from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.app.notebook import formatters
from rlvisitor.app.notebook.displays import context, registry
from rlvisitor.app.workflows.diagnose.report import DiagnosisReport
from tests.support.envs import Corridor, move_right


class ParsedOutput(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.urls, self.text = [], [], ""
        self.feed(re.sub("<style>.*?</style>", "", source))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += f"{data}|"


def render(workspace, value):
    source = registry.render_html(value, [workspace.store])
    output = ParsedOutput(source)
    assert "script" not in output.tags
    assert all(url.startswith("data:image/") for url in output.urls)
    assert not re.search(r"url\((?![\"']?data:)|@import", source)
    return output


def count_clips(output):
    return sum(url.startswith("data:image/gif") for url in output.urls)


def make_finding(agent):
    texts = dict.fromkeys(("title", "sentence", "evidence", "advice"), "<script>b</script>")
    location = {"agent": agent.id, "condition": agent.default_group.name, "episode": agent.episodes[0].id}
    return Finding(kind="stall", start=1, end=4, severity=0.5, steps={}, **texts, **location)


def test_results_display_their_numbers_and_escape_names(recorded):
    first, second = agents = recorded.agents()
    assert "|2|2|6|36|1|" in render(recorded, recorded).text
    for value in (first, agents, recorded.compare(first, second), recorded.runs(), recorded.rank()):
        text = render(recorded, value).text
        assert "<script>a</script>" in text and "21" in text
    assert render(recorded, first.episodes).text.count("|6|21|") == 3
    episode_output = render(recorded, recorded.episode(first.episodes[0]))
    assert "6 steps, return 21" in episode_output.text
    assert (count_clips(episode_output), len(episode_output.urls)) == (1, 2)


def test_findings_and_diagnosis(recorded):
    agent = recorded.agents()[0]
    finding = make_finding(agent)
    assert count_clips(render(recorded, finding)) == 1
    assert "The first 30 of 31 are shown." in render(recorded, [finding] * 31).text
    result = ExperimentResult(
        name="failures", title="Failures", status="passed", sentence="No episode fails."
    )
    report = DiagnosisReport(
        agent=agent.id, condition="", started_at=0, is_finished=True, experiments=[result], findings=[finding]
    )
    text = render(recorded, report).text
    assert all(part in text for part in ("No cause found", "No episode fails.", "<script>b</script>"))


def test_comparison_keeps_its_scores_after_deletion(workspace):
    first, second = (workspace.record(move_right, Corridor(6), episodes=2, name=name)[0] for name in "ab")
    comparison = workspace.compare(first, second)
    workspace.delete(first.episodes[0])
    assert "| a|2|21|" in render(workspace, comparison).text
    assert registry.render_html(first.episodes[0], [workspace.store]) is None
    workspace.delete(first)
    assert registry.render_html(comparison, [workspace.store]) is None


def test_output_size_is_bounded(recorded, monkeypatch):
    agent = recorded.agents()[0]
    assert render(recorded, [agent] * 5000).tags.count("tr") == 31
    monkeypatch.setattr(context, "MAX_CLIP_BYTES", 100)
    output = render(recorded, agent.episodes[0])
    assert count_clips(output) == 0 and "cannot be embedded" in output.text
    monkeypatch.setattr(registry, "MAX_OUTPUT_BYTES", 100)
    assert registry.render_html(agent, []) is None


@pytest.mark.parametrize("has_list_formatter", [False, True])
def test_other_lists_display_as_before(recorded, monkeypatch, has_list_formatter):
    class Table(list):
        def _repr_html_(self):
            return "table"

    monkeypatch.setattr(formatters, "_store_by_root", {})
    display_formatter = DisplayFormatter()
    format_html = display_formatter.formatters["text/html"]
    if has_list_formatter:
        format_html.for_type(list, lambda items: "custom")
    agents = recorded.agents()
    other_values = ([], [1], (1,), [*agents, 1], Table(agents))
    expected = [*map(format_html, other_values)]
    formatters.register_workspace(SimpleNamespace(display_formatter=display_formatter), recorded.store)
    assert [*map(format_html, other_values)] == expected
    assert type(agents) is list and "2 agents" in format_html(agents)
