"""Twenty clients seek and zoom through a million states for two minutes, while more are recorded."""

import http.client
import json
import os
import random
import shutil
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import numpy as np
import psutil

from benchmarks.harness import get_recorded_workspace, print_result, time_command
from rlvisitor import Workspace
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.requests import RecordRequest
from rlvisitor.app.settings import Settings
from rlvisitor.app.workflows.recording.options import RecordOptions
from tests.support.browser import launch_chromium, serve_dashboard, wait_for_render

CLIENT_COUNT = 20
DURATION_SECONDS = 120
# Each client requests ten frames per second, seeks after twenty frames, and zooms every ten seconds.
FRAME_SECONDS, FRAMES_PER_SEEK, ZOOM_SECONDS = 0.1, 20, 10
CALLBACK_PATH = "/_dash-update-component"


def run_benchmark(temp_directory: Path) -> None:
    if not Workspace(cached_workspace := get_recorded_workspace("large")).maps():
        time_command(cached_workspace, "embed")
    shutil.copytree(cached_workspace, directory := temp_directory / "workspace", copy_function=os.link)
    agents = Workspace(directory).agents()
    episodes = [(info.id, info.length) for agent in agents for info in agent.episodes]
    with serve_dashboard(directory) as url:
        [server] = [child for child in psutil.Process().children() if "serve" in child.cmdline()]
        callbacks, viewport = _capture_callback_requests(url)
        job_queue = DashboardContext(Settings(workspace=directory)).job_queue
        request = RecordRequest(
            sources=tuple(agent.id for agent in agents), options=RecordOptions(episodes=1000, seed=10_000)
        )
        job = job_queue.submit(request, "Recording")
        with launch_chromium() as browser:
            # A queued job starts only when a page polls the server.
            browser.new_page().goto(url + "agents")
            while not job_queue.get(job.id).message.startswith("Recorded"):
                time.sleep(0.5)
        load, memory_samples = LoadGenerator(url, callbacks, viewport, episodes), []
        with ThreadPoolExecutor(3 * CLIENT_COUNT) as executor:
            futures = [
                executor.submit(loop, random.Random(client_index))
                for client_index in range(CLIENT_COUNT)
                for loop in (load.request_frames, load.request_zooms, load.poll_server)
            ]
            while load.is_running:
                memory_samples.append(server.memory_info().rss / 1e9)
                time.sleep(1)
            for future in futures:
                future.result()
        print_result("The recording", job_queue.get(job.id).message)
        job_queue.cancel(job.id)
    for kind, latencies in load.latencies.items():
        median, p95 = 1000 * np.percentile(latencies, [50, 95])
        print_result(
            f"{kind}, {len(latencies):,} requests", f"median {median:.0f} ms, 95% within {p95:.0f} ms"
        )
    print_result("Errors", f"{len(load.errors)} {load.errors[:3]}")
    memory_peaks = ", ".join(
        f"{quarter.max():.2f}" for quarter in np.array_split(np.array(memory_samples), 4)
    )
    print_result("The server's peak GB in each half minute", memory_peaks)


def _capture_callback_requests(url: str) -> tuple[dict[str, dict[str, Any]], list[float]]:
    """Return the latest request body of each callback on Explore, and the map's axis ranges."""
    callbacks = {}
    with launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.on(
            "request",
            lambda request: (
                CALLBACK_PATH in request.url
                and callbacks.update({request.post_data_json["output"]: request.post_data_json})
            ),
        )
        page.goto(url + "explore")
        page.wait_for_selector("#step-detail[data-t]", timeout=120_000)
        wait_for_render(page)
        page.wait_for_timeout(5000)
        return callbacks, page.evaluate("(({ x, y }) => [...x.range, ...y.range])(rlvisitor.getAxes('map'))")


class LoadGenerator:
    """The request loops of simulated clients, and their latencies and errors."""

    def __init__(
        self, url: str, callbacks: dict[str, Any], viewport: list[float], episodes: list[Any]
    ) -> None:
        self._address, self._viewport, self._episodes = urlsplit(url).netloc, viewport, episodes
        self._base_path = urlsplit(url).path.rstrip("/")
        self._poll_request, self._map_request = (
            next(body for name, body in callbacks.items() if output in name)
            for output in ("poll.data", "..map-data.data")
        )
        self._refresh_requests = [
            body for body in callbacks.values() if any(item["id"] == "revision" for item in body["inputs"])
        ]
        self._deadline = time.monotonic() + DURATION_SECONDS
        self.latencies: dict[str, list[float]] = defaultdict(list)
        self.errors: list[str] = []

    @property
    def is_running(self) -> bool:
        return time.monotonic() < self._deadline

    def request_frames(self, rng: random.Random) -> None:
        connection = http.client.HTTPConnection(self._address)
        while self.is_running:
            episode_id, length = rng.choice(self._episodes)
            start = rng.randrange(length - FRAMES_PER_SEEK)
            self._send_request(connection, "Steps", f"/media/steps/{episode_id}/{start // 64}")
            for t in range(start, start + FRAMES_PER_SEEK):
                self._send_request(connection, "Frames", f"/media/frame/{episode_id}/{t}.png")
                time.sleep(FRAME_SECONDS)

    def request_zooms(self, rng: random.Random) -> None:
        connection, (left, right, bottom, top) = http.client.HTTPConnection(self._address), self._viewport
        while time.sleep(rng.uniform(0, 2 * ZOOM_SECONDS)) or self.is_running:
            x, y, size = rng.uniform(0.3, 0.7), rng.uniform(0.3, 0.7), rng.uniform(0.02, 0.3)
            box = [left + (x + side * size) * (right - left) for side in (-1, 1)]
            box += [bottom + (y + side * size) * (top - bottom) for side in (-1, 1)]
            first, *rest = self._map_request["inputs"]
            state_input = first | {"value": urlencode({"zoom": json.dumps(box)})}
            self._send_request(
                connection, "Zooms", CALLBACK_PATH, self._map_request | {"inputs": [state_input, *rest]}
            )

    def poll_server(self, rng: random.Random) -> None:
        """Poll as a page does, and request the dependent panels again when the revision changes."""
        connection, rendered_revision, rendered_at = (
            http.client.HTTPConnection(self._address),
            None,
            time.monotonic(),
        )
        time.sleep((interval := 1500) / 1000 * rng.random())
        while self.is_running:
            state = [
                item | {"value": interval if item["id"] == "poll-timer" else None}
                for item in self._poll_request["state"]
            ]
            response = json.loads(
                self._send_request(
                    connection, "Heartbeats", CALLBACK_PATH, self._poll_request | {"state": state}
                )
            )["response"]
            poll_data, interval = response["poll"]["data"], response["poll-timer"]["interval"]
            if (
                poll_data["revision"] != rendered_revision
                and 1000 * (time.monotonic() - rendered_at) > poll_data["minRedrawIntervalMs"]
            ):
                rendered_revision, rendered_at = poll_data["revision"], time.monotonic()
                for body in self._refresh_requests:
                    self._send_request(connection, "Redrawn panels", CALLBACK_PATH, body)
            time.sleep(interval / 1000)

    def _send_request(
        self, connection: http.client.HTTPConnection, kind: str, path: str, body: object = None
    ) -> bytes:
        start_time = time.perf_counter()
        method, headers = "POST" if body else "GET", {"Content-Type": "application/json"}
        connection.request(method, self._base_path + path, body and json.dumps(body), headers)
        content = (response := connection.getresponse()).read()
        self.latencies[kind].append(time.perf_counter() - start_time)
        if response.status >= 400 or b'"failure"' in content:
            self.errors.append(f"{path}: {content[:200]!r}")
        return content
