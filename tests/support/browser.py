"""Helpers that start the dashboard and drive Chromium, for the tests and benchmarks."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import cv2
import numpy as np
from playwright.sync_api import sync_playwright

COMMAND = [sys.executable, "-P", "-m", "rlvisitor.app"]
NO_NETWORK_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
NO_WEBGL_FLAGS = ["--disable-gpu", "--disable-3d-apis"]
SOFTWARE_WEBGL_FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]


@contextmanager
def start_server(command, env=None):
    """Yield the URL that the command prints as JSON. It contains the token, and a path may be appended."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, **(env or {})}) as server:
        try:
            yield json.loads(server.stdout.readline())["url"]
        finally:
            server.terminate()


def strip_token(url):
    """Return the URL that the address bar shows once the browser has signed in."""
    return re.sub(r"token/[^/]+/", "", url, count=1)


def serve_dashboard(workspace, *options, env=None):
    return start_server(
        [*COMMAND, "serve", "--workspace", str(workspace), "--no-browser", "--port", "0", "--json", *options],
        env,
    )


@contextmanager
def launch_chromium(flags=NO_WEBGL_FLAGS):
    executable_names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    # If none is on PATH, Playwright uses the browser from `playwright install chromium`.
    path = next(filter(None, map(shutil.which, executable_names)), None)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[*NO_NETWORK_FLAGS, *flags])
        yield browser
        browser.close()


def wait_for_render(page):
    """Wait until the embeddings and the reward view have rendered the current URL state."""
    page.wait_for_function(
        """() => [...window.rlvisitor.getVisiblePanes().map(({ id }) => id), "reward"].every((view) => {
            const drawn = document.getElementById(`${view}-stage`)?.dataset.drawn;
            return drawn !== undefined && drawn === rlvisitor.getSlice(`${view}-view`);
        })""",
        polling="raf",
    )


def get_page_coordinates(page, selector, x, y):
    """Return the page coordinates of a point given as fractions of an element's width and height."""
    box = page.locator(selector).bounding_box()
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def drag_mouse(page, selector, vertices, release=True):
    page.mouse.move(*get_page_coordinates(page, selector, *vertices[0]))
    page.mouse.down()
    for vertex in vertices[1:]:
        page.mouse.move(*get_page_coordinates(page, selector, *vertex), steps=4)
    if release:
        page.mouse.up()


def get_cursor(page):
    """Return the displayed episode id and step, once the URL has them too."""
    return tuple(
        page.wait_for_function(
            """() => {
                const { episode, t } = document.getElementById("step-detail").dataset;
                const url = new URLSearchParams(location.search);
                const { displayedStep, tick } = rlvisitor.player;
                const inUrl = url.get("episode") === episode && url.get("t") === t;
                return displayedStep?.tick === tick && inUrl && [episode, Number(t)];
            }"""
        ).json_value()
    )


def get_embedding_pixel(page, x, y, pane="map"):
    """Return the page coordinates of an embedding point, from the raster image's position and extent."""
    image = page.evaluate(
        f"({{ ...document.querySelector('#{pane} .js-plotly-plot').layout.images[0], source: null }})"
    )
    box = page.locator(f"#{pane} image").bounding_box()
    x_fraction, y_fraction = (x - image["x"]) / image["sizex"], (image["y"] - y) / image["sizey"]
    return box["x"] + x_fraction * box["width"], box["y"] + y_fraction * box["height"]


def get_displayed_frame(page):
    uri = page.locator(".step-image canvas").evaluate("canvas => canvas.toDataURL()")
    return cv2.imdecode(np.frombuffer(base64.b64decode(uri.split(",")[1]), np.uint8), cv2.IMREAD_COLOR_RGB)
