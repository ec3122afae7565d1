"""The time from `rlvisitor serve`, with a new workspace and an empty numba cache, to a usable page."""

import time
from pathlib import Path

from benchmarks.explore import VIEWPORT
from benchmarks.harness import print_result
from tests.support.browser import launch_chromium, serve_dashboard

MILESTONES = {
    "a page": "#welcome",
    "an episode to play": "#step-detail[data-t]",
    "a map to explore (PCA)": "#map image",
    "every episode on it": "body:not(.recording) #map-status span:not(:has-text('not placed'))",
    "UMAP swapped in": "[data-view=map]:has-text('UMAP of')",
}


def run_benchmark(temp_directory: Path) -> None:
    with launch_chromium() as browser:
        page = browser.new_page(viewport=VIEWPORT)
        start_time = time.perf_counter()
        with serve_dashboard(
            temp_directory / "new", env={"NUMBA_CACHE_DIR": str(temp_directory / "numba")}
        ) as url:
            page.goto(url)
            for name, selector in MILESTONES.items():
                page.wait_for_selector(selector, timeout=600_000)
                print_result(name, f"{time.perf_counter() - start_time:.1f} s")
