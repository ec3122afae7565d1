"""The data that the Curves tab of the Runs page sends to the browser."""

from base64 import b64decode
from types import SimpleNamespace
from urllib.parse import urlencode

import numpy as np
import pytest

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.app.pages.runs.curves import build_curves_data
from rlvisitor.app.pages.runs.run_table import RunEdit, apply_run_edit
from rlvisitor.app.pages.runs.selection import select_conditions
from rlvisitor.app.server.factory import create_context
from rlvisitor.app.settings import Settings
from rlvisitor.app.url_state import CurvesState
from rlvisitor.app.workflows.explore import workspace_cache
from rlvisitor.app.workflows.runs.groups import list_run_groups
from rlvisitor.cache import store as store_module
from rlvisitor.components.runs.curves import CurveOptions, serialise_lines
from rlvisitor.components.runs.table import serialise_run_table
from tests.support.stored_agents import make_agent_spec
from tests.support.sweeps import ENV_ID, add_logs, add_run, make_episode_batch

STEPS = np.arange(20_000)


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    store = Workspace(tmp_path_factory.mktemp("runs") / "workspace").store
    add_run(store, "a0", {10: [1], 20: [2, 4]}, seed=0, learning_rate=0.1, gamma=0.9)
    add_run(store, "a1", {10: [1], 30: [5]}, seed=1, learning_rate=0.1, gamma=0.9)
    add_run(store, "b0", {10: [7]}, seed=0, learning_rate=0.2, gamma=0.9)
    add_logs(store, "a0", {"long": (STEPS, STEPS % 7), "short": ([0, 10, 20], [0, 1, 2])})
    add_logs(store, "a1", {"short": ([0, 10], [2, 5])})
    add_logs(store, "b0", {"short": ([0, 10, 20, 10, 20, 30], [1, 2, 3, 4, np.nan, 6])})
    cache = store.root.with_name("cache")
    return create_context(Settings(workspace=store.root, cache=cache, demo=False, read_only=True))


def load_data(context, **params):
    environment = context.workspace_cache.get_catalog().get_environment()
    return build_curves_data(context, environment, CurvesState.parse(urlencode(params)))


def decode_array(text):
    return np.frombuffer(b64decode(text, b"-_"), "<f8")


def test_band_spans_the_shown_runs_that_reach_each_step(context):
    data = load_data(context, metric="short")
    band = data["charts"][0]["bands"][0]
    arrays = {
        key: decode_array(band[key]).tolist() for key in ("steps", "values", "low", "high", "runCounts")
    }
    assert arrays == {
        "steps": [0, 10, 20],
        "values": [1, 3, 2],
        "low": [0, 1, 2],
        "high": [2, 5, 2],
        "runCounts": [2, 2, 1],
    }
    data = load_data(context, metric="short", hidden=data["groups"][0]["members"][1]["token"])
    assert decode_array(data["charts"][0]["bands"][0]["values"]).tolist() == [0, 1, 2]


def test_recorded_band_uses_the_last_checkpoint_of_a_step(context):
    environment = context.workspace_cache.get_catalog().get_environment()
    [group, _] = list_run_groups(context.store, environment)
    series_by_run = {group.runs[0].id: ScalarSeries(np.array([10, 20, 20]), np.array([1.0, 8, 4]))}
    lines = serialise_lines([group], series_by_run, CurveOptions(0, None, "range", is_recorded=True))
    assert decode_array(lines["bands"][0]["values"]).tolist() == [1, 4]
    assert decode_array(lines["curves"][0]["values"]).tolist() == [1, 8, 4]


def test_resumed_run_keeps_both_passes_and_marks_nan(context):
    curve = load_data(context, metric="short", lines="runs")["charts"][0]["curves"][2]
    np.testing.assert_equal(decode_array(curve["values"]), [1, 2, 3, np.nan, 4, np.nan, 6])
    assert curve["nonFiniteSteps"] == [20]


@pytest.mark.parametrize("lines", ["curves", "bands"])
def test_zoom_restores_thinned_points_with_the_same_smoothing(context, lines):
    assert len(decode_array(load_data(context, metric="long")["charts"][0][lines][0]["steps"])) <= 1000
    line = load_data(context, metric="long", steps="[700,900]", smoothing=0.5)["charts"][0][lines][0]
    assert decode_array(line["steps"]).tolist() == [*range(699, 902)]
    expected_value = sum(0.5 ** (age + 1) * ((699 - age) % 7) for age in range(700))
    assert decode_array(line["values"])[0] == pytest.approx(expected_value)


@pytest.mark.parametrize("metric", ["absent", "query:absent"])
def test_unknown_metric_gets_a_message(context, metric):
    [chart] = load_data(context, metric=metric)["charts"]
    assert chart["message"]
    assert chart["curves"] == []


def test_table_has_final_scores_and_only_differing_hyperparameters(context):
    environment = context.workspace_cache.get_catalog().get_environment()
    groups = list_run_groups(context.store, environment)
    table = serialise_run_table(groups, select_conditions(environment, groups, CurvesState()))
    keys = [column["key"] for column in table["columns"]]
    texts = dict(zip(keys, (cell.text for cell in table["groups"][0]["cells"]), strict=True))
    texts.pop("success_rate", None)
    assert texts == {
        "mean_return": "4 ± 1.414",
        "steps": "20 to 30",
        "hyperparameter:learning_rate": "0.1",
        "seed": "0, 1",
    }


def test_read_only_dashboard_refuses_edits(context):
    with pytest.raises(VisitorError, match="read-only"):
        apply_run_edit(context, RunEdit(env="", verb="rename-run", runs=("a0",), name="other"))


def test_large_workspace_sees_its_own_changes_at_once_and_others_after_the_ttl(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(workspace_cache, "THROTTLE_MIN_AGENTS", 1)
    for module in (workspace_cache, store_module):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    store, other_store = Workspace(tmp_path).store, Workspace(tmp_path).store
    cache = workspace_cache.WorkspaceCache(store, throttle_reloads=True)
    add_run(other_store, "first", {1: [1]})
    assert [len(cache.get_catalog().agents) for _ in range(2)] == [1, 1]
    add_run(other_store, "second", {1: [1]})
    assert len(cache.get_catalog().agents) == 1
    clock.now += workspace_cache.REVISION_TTL_SECONDS
    assert len(cache.get_catalog().agents) == 2
    add_run(store, "third", {1: [1]})
    assert len(cache.get_catalog().agents) == 3


def test_sweep_over_an_environment_argument_draws_every_group(workspace, tmp_path):
    for weight in (1, 2):
        spec = make_agent_spec("last", run=f"weight {weight}", training_step=10)
        spec = spec.model_copy(update={"env": EnvConfig(id=ENV_ID, arguments={"weight": weight})})
        workspace.store.add_agents([(spec, {}, [make_episode_batch([3 * weight])])])
    context = create_context(Settings(workspace=workspace.store.root, cache=tmp_path / "cache", demo=False))

    def read_chart(**params):
        [chart] = load_data(context, metric="mean_return", **params)["charts"]
        return [decode_array(curve["values"])[0] for curve in chart["curves"]], chart["hasSeveralConditions"]

    assert read_chart() == ([3, 6], True)
    assert read_chart(condition=workspace.agents()[1].default_group.name) == ([6], False)
