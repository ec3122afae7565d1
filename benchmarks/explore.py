"""Latencies of Explore with a million states in Chromium, against one Scattergl trace of them all."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from timeit import repeat

import numpy as np
from playwright.sync_api import Page

from benchmarks.harness import BASELINE_DIRECTORY, get_recorded_workspace, print_result, time_command
from rlvisitor import Workspace
from rlvisitor.analysis.core.selection import SelectionQuery, select_steps
from rlvisitor.cache.derived.step_table import read_step_table
from tests.support.browser import (
    SOFTWARE_WEBGL_FLAGS,
    drag_mouse,
    get_page_coordinates,
    launch_chromium,
    serve_dashboard,
    start_server,
    wait_for_render,
)

AUXILIARY_LAYERS = ("transitions", "activations")
VIEWPORT = {"width": 1440, "height": 900}
LATENCY_MILLISECONDS = 50
PLOT = "document.querySelector('#map .js-plotly-plot')"


def make_lasso(index: int) -> list[tuple[float, float]]:
    shift = 0.03 * index
    return [(0.3 + shift, 0.3), (0.55 + shift, 0.28), (0.6 + shift, 0.62), (0.33 + shift, 0.66)]


def make_query(index: int) -> str:
    """Return a query that pandas reads too. Each `index` gives another one, so that no result is cached."""
    return f"abs(cumulative_reward) > {index} and not (t < 10 or action == 1)"


def measure_latency(
    page: Page, action: Callable[[], object], state_script: str, condition_script: str = "true"
) -> float:
    """Return the seconds from the input event of `action` until the resulting frame is painted.

    That is the first frame at which the JavaScript expression `state_script` has changed and
    `condition_script` is true.
    """
    page.evaluate(
        f"""() => {{
            const before = {state_script};
            let started = null;
            for (const kind of ["wheel", "change", "pointerup", "keydown"]) {{
                const recordStart = (event) => (started ??= event.timeStamp);
                addEventListener(kind, recordStart, {{ capture: true, once: true }});
            }}
            window.measured = new Promise((resolve) => (function poll() {{
                const isReady = started && {state_script} !== before && ({condition_script});
                if (!isReady) return requestAnimationFrame(poll);
                setTimeout(() => resolve(performance.now() - started));
            }})());
        }}"""
    )
    action()
    seconds = (
        page.evaluate("Promise.race([measured, new Promise((_, fail) => setTimeout(fail, 120000))])") / 1000
    )
    page.wait_for_timeout(500)
    return seconds


def measure_layers(page: Page) -> dict[str, float]:
    """Time switching to each layer whose embedding was fitted beforehand, and opening the quality panel."""
    render_key = "document.getElementById('map-stage').dataset.drawn"
    all_panes_rendered = """rlvisitor.getVisiblePanes().every(({ id }) =>
        document.getElementById(`${id}-stage`).dataset.drawn === rlvisitor.getSlice(`${id}-view`))"""

    def switch_layer(layer: str) -> float:
        return measure_latency(
            page, partial(page.select_option, "[data-view=layer]", layer), render_key, all_panes_rendered
        )

    timings = {}
    for layer in (*AUXILIARY_LAYERS, "split"):
        latencies = [
            (switch_layer(layer), page.wait_for_timeout(3000), switch_layer("states"))[0] for _ in range(4)
        ]
        timings[f"opening {layer}"], timings[f"switching back to {layer}"] = (
            latencies[0],
            median(latencies[1:]),
        )
    toggle_panel = partial(page.click, "text=Can I trust this map?")
    timings["recall and similar states"] = measure_latency(
        page, toggle_panel, "document.querySelector('.similar-state')"
    )
    toggle_panel()
    return timings


def measure_query(page: Page) -> float:
    """Return the median seconds from Enter in the query box until the embedding is redrawn."""
    render_key = "document.getElementById('map-stage').dataset.drawn"
    latencies = []
    for trial in range(5):
        page.fill("#query-input", make_query(trial))
        latencies.append(measure_latency(page, partial(page.keyboard.press, "Enter"), render_key))
        assert not page.inner_text("#query-error")
    page.click("[data-role=clear]")
    wait_for_render(page)
    return median(latencies)


def measure_selection(workspace_root: Path) -> tuple[float, float]:
    """Return the seconds of a query's selection alone, and those of `DataFrame.query` on the same steps."""
    workspace = Workspace(workspace_root)
    environment = workspace.store.load_catalog().get_environment()
    table, dataframe = read_step_table(workspace.store, environment.agents), workspace.steps(environment.key)
    query = SelectionQuery(expression=make_query(1))
    select_rows = partial(select_steps, table, np.zeros((len(table), 2)), query)
    query_dataframe = partial(dataframe.query, query.expression)
    assert np.flatnonzero(select_rows().highlighted_or_visible).tolist() == query_dataframe().index.tolist()
    return median(repeat(select_rows, number=1)), median(repeat(query_dataframe, number=1))


def measure_explore(page: Page, url: str) -> dict[str, float]:
    start_time = time.perf_counter()
    page.add_init_script("localStorage.rlvisitorIntro = 'seen'")
    page.goto(url + "explore")
    page.wait_for_selector("#step-detail[data-t]")
    wait_for_render(page)
    timings = {"first paint": time.perf_counter() - start_time}
    page.wait_for_timeout(1000)
    render_key = "document.getElementById('map-stage').dataset.drawn"
    colours = ("value", "action", "steps_to_end", "episode", "reward", "q_gap", "agent")
    timings["recolour"] = median(
        measure_latency(page, partial(page.select_option, "[data-view=colour]", key), render_key)
        for key in colours
    )
    detail_script = "JSON.stringify(document.getElementById('step-detail').dataset)"
    clicks = [
        partial(page.mouse.click, *get_page_coordinates(page, "#map", 0.35 + 0.03 * trial, 0.5))
        for trial in range(7)
    ]
    timings["click to detail"] = median(measure_latency(page, click, detail_script) for click in clicks)
    page.click("[data-choice=lasso]")
    latencies = []
    for trial in range(5):
        drag_mouse(page, "#map", make_lasso(trial), release=False)
        latencies.append(measure_latency(page, page.mouse.up, render_key))
    timings["lasso"] = median(latencies)
    page.keyboard.press("Escape")
    wait_for_render(page)
    timings["query selects and redraws"] = measure_query(page)
    for name, key, value, initial_value in (
        ("decision points", "layer", "decisions", "states"),
        ("ST-DBSCAN", "colour", "st-dbscan", "agent"),
        ("HDBSCAN", "colour", "hdbscan", "agent"),
    ):
        select_option = partial(page.select_option, f"[data-view={key}]")
        for phase in ("computing", "switching back to"):
            timings[f"{phase} {name}"] = measure_latency(page, partial(select_option, value), render_key)
            measure_latency(page, partial(select_option, initial_value), render_key)
    timings |= measure_layers(page)
    page.mouse.move(*get_page_coordinates(page, "#map", 0.45, 0.5))
    timings["zoom"] = median(
        measure_latency(page, partial(page.mouse.wheel, 0, -100), render_key) for _ in range(7)
    )
    return timings


def measure_playback_rate(page: Page) -> float:
    """Return the distinct steps displayed per second, with `LATENCY_MILLISECONDS` added to every request."""
    network = page.context.new_cdp_session(page)
    network.send("Network.enable")
    conditions = {
        "offline": False,
        "latency": LATENCY_MILLISECONDS,
        "downloadThroughput": -1,
        "uploadThroughput": -1,
    }
    network.send("Network.emulateNetworkConditions", conditions)
    page.evaluate("window.ticks = new Set(); rlvisitor.onStep(({ tick }) => ticks.add(tick))")
    page.keyboard.press("Space")
    return page.evaluate(
        "new Promise((done) => { ticks.clear(); setTimeout(() => done(ticks.size / 10), 10000); })"
    )


def measure_scattergl(page: Page, url: str) -> dict[str, float]:
    start_time = time.perf_counter()
    page.goto(url)
    page.wait_for_function(f"{PLOT}?._fullLayout?.meta === 0")
    page.screenshot()
    timings = {"first paint": time.perf_counter() - start_time}

    def measure_webgl_latency(action: Callable[[], object], state_script: str) -> float:
        """Read back a pixel to wait for WebGL, which renders after the page's script returns."""
        read_pixel = "(layer) => !layer.regl || layer.regl.read({ width: 1, height: 1 })"
        flush = f"{PLOT}._fullLayout._glcanvas.data().every({read_pixel})"
        return measure_latency(page, action, state_script, flush)

    timings["recolour"] = measure_webgl_latency(partial(page.click, "#recolour"), f"{PLOT}._fullLayout.meta")
    page.evaluate(f"window.zooms = 0; {PLOT}.on('plotly_relayout', () => zooms++); null")
    page.mouse.move(*get_page_coordinates(page, "#map", 0.45, 0.5))
    timings["zoom"] = measure_webgl_latency(partial(page.mouse.wheel, 0, -100), "zooms")
    drag_mouse(page, "#map", make_lasso(0), release=False)
    timings["lasso"] = measure_webgl_latency(page.mouse.up, "document.getElementById('count').textContent")
    return timings


def run_benchmark(temp_directory: Path) -> None:
    workspace = get_recorded_workspace("large")
    time_command(workspace, "embed")
    for layer in AUXILIARY_LAYERS:
        time_command(workspace, "figure", "map", temp_directory / "map.html", "--link", f"layer={layer}")
    time_command(workspace, "export", temp_directory / "steps.parquet")
    with serve_dashboard(workspace) as url, launch_chromium() as browser:
        page = browser.new_page(viewport=VIEWPORT)
        timings = measure_explore(page, url)
        playback_rate = measure_playback_rate(page)
    baseline_command = [
        sys.executable,
        str(BASELINE_DIRECTORY / "scattergl_app.py"),
        str(temp_directory / "steps.parquet"),
    ]
    with start_server(baseline_command) as url, launch_chromium(SOFTWARE_WEBGL_FLAGS) as browser:
        page = browser.new_page(viewport=VIEWPORT)
        page.set_default_timeout(300_000)
        baseline_timings = measure_scattergl(page, url)
    for name, seconds in timings.items():
        comparison = (
            f", against {baseline_timings[name]:.1f} s: {baseline_timings[name] / seconds:.0f}x"
            if name in baseline_timings
            else ""
        )
        print_result(name, f"{seconds * 1000:,.0f} ms{comparison}")
    seconds, pandas_seconds = measure_selection(workspace)
    print_result(
        "query selection alone",
        f"{seconds * 1000:,.1f} ms, against {pandas_seconds * 1000:,.1f} ms for DataFrame.query: "
        f"{pandas_seconds / seconds:.1f}x",
    )
    print_result(f"playback with {LATENCY_MILLISECONDS} ms of latency", f"{playback_rate:.1f} frames/s")
