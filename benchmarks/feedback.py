"""Returns after feedback, and key press latency. Set RL_ZOO to a local copy of rl-trained-agents."""

import json
import os
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.harness import print_result, time_command
from rlvisitor import Workspace
from rlvisitor.analysis.feedback.methods import METHODS
from rlvisitor.app.workflows.feedback.session_setup import FeedbackSessionOptions, create_session
from tests.support.browser import launch_chromium, serve_dashboard
from tests.support.gridworld import CONDITIONS, compute_optimal_action_fraction

SEEDS = range(5)
PRESS_COUNT = 40
STEPS_PER_SECOND = 15
# The time from a key press until the page shows the new count, which the server sends after the update.
MEASURE_PRESS_SCRIPT = """() => new Promise((resolve) => {
    const [counts, startTime] = [document.getElementById("session-summary"), performance.now()];
    const onChange = (_, observer) => (observer.disconnect(), resolve(performance.now() - startTime));
    new MutationObserver(onChange).observe(counts, { childList: true });
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "g", bubbles: true }));
})"""
RECORD_FRAME_TIMES_SCRIPT = """() => {
    window.frameTimes = [];
    const stage = document.getElementById("session-stage");
    const recordTime = () => frameTimes.push(performance.now());
    new MutationObserver(recordTime).observe(stage, { attributeFilter: ["data-step"] });
}"""


def run_benchmark(temp_directory: Path) -> None:
    workspace = Workspace(temp_directory)
    for method in ("tamer", "coach"):
        for condition, options in CONDITIONS.items():
            fractions = [
                compute_optimal_action_fraction(workspace.store, method, seed, **options)
                for seed in range(20)
            ]
            print_result(
                f"Gridworld, {method}, {condition}",
                f"{np.mean(fractions):.2f} ({min(fractions):.2f} to {max(fractions):.2f})",
            )
    trainers = {
        env: workspace.record(_get_zoo_dqn_source(env))[-1].id for env in ("MountainCar-v0", "CartPole-v1")
    }
    runs = [("MountainCar-v0", method) for method in METHODS if method != "coach"]
    for env, method in [*runs, ("CartPole-v1", "coach")]:
        _measure_training(workspace, env, method, trainers[env], is_inverted=False)
        if method in ("tamer", "coach"):
            _measure_training(workspace, env, method, trainers[env], is_inverted=True)
    [*_, seaquest] = workspace.demo("seaquest", episodes=1, max_steps=10)
    for options in (
        FeedbackSessionOptions(env="MountainCar-v0"),
        FeedbackSessionOptions(env="LunarLander-v3"),
        FeedbackSessionOptions(start=seaquest.id),
    ):
        _measure_latency(workspace, options)


def _get_zoo_dqn_source(env: str) -> str:
    return f"{os.environ['RL_ZOO']}/dqn/{env}_1" if "RL_ZOO" in os.environ else f"hf:sb3/dqn-{env}"


def _measure_training(workspace: Workspace, env: str, method: str, trainer: str, is_inverted: bool) -> None:
    arguments = ["teach", "--env", env, "--method", method, "--trainer", trainer]
    if is_inverted:
        arguments.append("--invert")
    results = [time_command(workspace.store.root, *arguments, "--seed", seed) for seed in SEEDS]
    catalog = workspace.store.load_catalog()
    agents = [catalog.get_agent(json.loads(result.output)["agent"]) for result in results]
    returns = ", ".join(f"{agent.mean_return:.0f}" for agent in agents)
    print_result(
        f"{env}, {method}, inverted" if is_inverted else f"{env}, {method}",
        f"{returns} in {median(result.seconds for result in results):.0f} s",
    )


def _measure_latency(workspace: Workspace, options: FeedbackSessionOptions) -> None:
    session_id = create_session(workspace.store, options, render_frames=True)
    with serve_dashboard(workspace.store.root) as url, launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(f"{url}teach?lesson={session_id}&pace={STEPS_PER_SECOND}")
        page.wait_for_selector("text=Paused")
        page.evaluate(RECORD_FRAME_TIMES_SCRIPT)
        page.keyboard.press("Space")
        latencies_ms = []
        for _ in range(PRESS_COUNT):
            page.wait_for_timeout(400)
            latencies_ms.append(page.evaluate(MEASURE_PRESS_SCRIPT))
        # Longer intervals are the pauses at the ends of episodes.
        intervals_ms = [interval for interval in np.diff(page.evaluate("frameTimes")) if interval < 600]
    print_result(
        f"Live, {options.env or 'Seaquest'}",
        f"{median(latencies_ms):.0f} ms per press, {max(latencies_ms):.0f} at most; "
        f"{1000 / np.mean(intervals_ms):.1f} steps/s",
    )
