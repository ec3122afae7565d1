"""Opening the Runs page on 100 runs of 20 checkpoints with a million logged points, against TensorBoard."""

import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np
from playwright.sync_api import Page
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from benchmarks.harness import print_result
from benchmarks.listing import create_agents
from rlvisitor import Workspace
from rlvisitor.analysis.core.arrays import Array
from tests.support.browser import drag_mouse, launch_chromium, serve_dashboard, strip_token
from tests.support.sweeps import add_logs

RUN_COUNT = 100
SEED_COUNT = 5
CHECKPOINT_COUNT = 20
SCALAR_NAMES = (
    "rollout/ep_rew_mean",
    "rollout/ep_len_mean",
    "train/value_loss",
    "train/entropy_loss",
    "time/fps",
)
STEPS = np.arange(1, 2001) * 500
ENV_ID = "CartPole-v1"
REPEAT_COUNT = 3
IS_DRAWN_SCRIPT = """() => document.querySelector("#run-table table")
    && document.getElementById("charts").dataset.drawn === rlvisitor.getSlice("curves-view")"""


def make_scalars(run_index: int) -> dict[str, tuple[Array, Array]]:
    """Return noisy curves, which rise at a rate that depends on the run's group."""
    rng = np.random.default_rng(run_index)
    trend = 500 * (1 - np.exp(-STEPS / STEPS[-1] * (1 + run_index // SEED_COUNT / 3)))
    return {name: (STEPS, trend + rng.normal(0, 10, len(STEPS))) for name in SCALAR_NAMES}


def create_sweep(directory: Path, run_count: int) -> None:
    checkpoint_steps = np.linspace(0, STEPS[-1], CHECKPOINT_COUNT + 1, dtype=int)[1:].tolist()
    run_names = [f"config{index // SEED_COUNT}/seed{index % SEED_COUNT}" for index in range(run_count)]
    create_agents(directory, dict.fromkeys(run_names, checkpoint_steps))
    store = Workspace(directory).store
    for index, run in enumerate(run_names):
        hyperparameters = {"learning_rate": (1 + index // SEED_COUNT) / 10_000}
        store.run_records.set_fields(ENV_ID, run, hyperparameters=hyperparameters, seed=index % SEED_COUNT)
        add_logs(store, run, make_scalars(index), ENV_ID)


def measure_tensorboard(directory: Path, run_count: int) -> float:
    """Return the seconds in which TensorBoard's Python loader reads the same scalars from event files."""
    for index in range(run_count):
        (run_directory := directory / str(index)).mkdir(parents=True)
        with (run_directory / "events.out.tfevents.0.host").open("wb") as file:
            writer = RecordWriter(file)
            for name, (steps, values) in make_scalars(index).items():
                for step, value in zip(steps.tolist(), values.tolist(), strict=True):
                    summary = Summary(value=[Summary.Value(tag=name, simple_value=value)])
                    writer.write(Event(step=step, summary=summary).SerializeToString())
    start_time = time.perf_counter()
    EventMultiplexer(size_guidance={"scalars": 0}).AddRunsFromDirectory(str(directory)).Reload()
    return time.perf_counter() - start_time


def measure_drawing(page: Page, action: Callable[[], object]) -> float:
    """Return the seconds from the start of `action` until the charts and the table are painted."""
    start_time = time.perf_counter()
    action()
    page.wait_for_function(IS_DRAWN_SCRIPT, polling="raf", timeout=120_000)
    page.evaluate("new Promise(requestAnimationFrame)")
    return time.perf_counter() - start_time


def measure_page(workspace: Path) -> None:
    with launch_chromium() as browser:
        for title in ("new server, no derived files", "new server"):
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            with serve_dashboard(workspace) as url:
                seconds = measure_drawing(page, lambda page=page, url=url: page.goto(f"{url}runs"))
                print_result(f"open: {title}", f"{seconds:.2f} s")
                # A new server loads the step table in the background. This request waits for it.
                page.request.get(f"{strip_token(url)}media/track/none", timeout=120_000)
                if title == "new server":
                    measure_running_server(page, url)
                page.close()


def measure_running_server(page: Page, url: str) -> None:
    def open_from_navigation() -> float:
        page.click("nav [data-page=teach]")
        page.wait_for_selector("#runs", state="detached")
        return measure_drawing(page, lambda: page.click("nav [data-page=runs]"))

    def zoom_in() -> None:
        drag_mouse(page, ".chart-stage >> nth=0", [(0.4, 0.5), (0.8, 0.5)])

    def replay_checkpoint() -> float:
        episode_id = page.evaluate("document.querySelector('.track')?.dataset.episode")
        start_time = time.perf_counter()
        page.locator("#run-table button.name").nth(next(run_indices)).click()
        page.wait_for_selector(f".track[data-episode]:not([data-episode='{episode_id}'])")
        return time.perf_counter() - start_time

    run_indices = count()
    measurements = {
        "open: load of the address": lambda: measure_drawing(page, lambda: page.goto(f"{url}runs")),
        "open: from the navigation": open_from_navigation,
        "zoom": lambda: measure_drawing(page, zoom_in),
        "click to replay": replay_checkpoint,
    }
    for title, measure in measurements.items():
        print_result(title, f"{median(measure() for _ in range(REPEAT_COUNT)):.2f} s")


def run_benchmark(temp_directory: Path, run_count: int = RUN_COUNT) -> None:
    create_sweep(temp_directory / "sweep", run_count)
    measure_page(temp_directory / "sweep")
    seconds = measure_tensorboard(temp_directory / "events", run_count)
    print_result("baseline: TensorBoard reads the scalars", f"{seconds:.2f} s")
