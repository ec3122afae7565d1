"""Attribution on a Seaquest DQN: batched against unbatched perturbation, and Grad-CAM during playback."""

import time
from pathlib import Path
from statistics import median

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from stable_baselines3 import DQN

from benchmarks.explore import VIEWPORT, measure_playback_rate
from benchmarks.harness import SEAQUEST_DIRECTORY, get_recorded_workspace, print_result, time_command
from rlvisitor import Workspace
from tests.support.browser import launch_chromium, serve_dashboard

STEPS = range(100, 1100, 100)


@torch.no_grad()
def compute_unbatched_saliency(network: torch.nn.Module, observation: np.ndarray) -> np.ndarray:
    """Run one forward pass per mask, as Greydanus et al. describe it. The blur is computed once."""
    image = observation.astype(np.float32)
    blurred_image, original_output = gaussian_filter(image, (0, 3, 3)), network(torch.from_numpy(image[None]))
    scores = []
    for y in range(0, 84, 5):
        for x in range(0, 84, 5):
            mask = np.zeros((84, 84), np.float32)
            mask[y, x] = 1
            mask = gaussian_filter(mask, 5)
            mask /= mask.max()
            perturbed_output = network(torch.from_numpy((image * (1 - mask) + blurred_image * mask)[None]))
            scores.append(0.5 * ((perturbed_output - original_output) ** 2).sum().item())
    return np.reshape(scores, (17, 17))


def measure_seconds(function, *arguments) -> float:
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def run_benchmark(temp_directory: Path) -> None:
    workspace = Workspace(get_recorded_workspace("small"))
    episode = workspace.episode(workspace.agents()[-1].episodes[0].id)
    network = DQN.load(SEAQUEST_DIRECTORY / "rl_model_3753600_steps.zip", device="cpu").q_net
    observations = episode.observations
    unbatched_seconds = median(
        measure_seconds(compute_unbatched_saliency, network, observations[t]) for t in STEPS
    )
    batched_seconds = median(
        measure_seconds(workspace.explain, episode.info.id, t, "perturbation") for t in STEPS
    )
    print_result(
        "perturbation saliency",
        f"{batched_seconds * 1000:.0f} ms, against {unbatched_seconds * 1000:.0f} ms: "
        f"{unbatched_seconds / batched_seconds:.1f}x",
    )
    time_command(workspace.store.root, "embed")
    with serve_dashboard(workspace.store.root) as url, launch_chromium() as browser:
        page = browser.new_page(viewport=VIEWPORT)
        page.goto(url + "explore?explain=grad-cam")
        page.wait_for_selector("#step-detail:has-text('Grad-CAM for')")
        print_result("playback with Grad-CAM", f"{measure_playback_rate(page):.1f} frames/s")
