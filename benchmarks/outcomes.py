"""Batched wildfire rollouts against an environment loop, chart redraws, policy search and stitching bias."""

import json
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import print_result, time_command
from rlvisitor import DomainEnv, Workspace
from tests.support.browser import launch_chromium, serve_dashboard

LOOP_ROLLOUTS = 100
REDRAW_COUNT = 7
MEASURE_REDRAW_SCRIPT = """async (changes) => {
    const startTime = performance.now(), charts = document.getElementById("outcome-charts");
    rlvisitor.setParams(changes);
    while (charts.dataset.drawn !== rlvisitor.getSlice("outcome-view"))
        await new Promise(requestAnimationFrame);
    await Promise.all([...charts.querySelectorAll(".chart img")].map((chart) => chart.decode()));
    return performance.now() - startTime;
}"""


def run_benchmark(temp_directory: Path) -> None:
    workspace = Workspace(temp_directory)
    start_time = time.perf_counter()
    workspace.outcomes("wildfire")
    batched_seconds = time.perf_counter() - start_time
    loop_seconds = _time_env_loop() * 1000 / LOOP_ROLLOUTS
    print_result(
        "1,000 wildfire rollouts",
        f"{batched_seconds:.2f} s against {loop_seconds:.1f} s: {loop_seconds / batched_seconds:.0f}x",
    )
    print_result("as a command", f"{time_command(temp_directory, 'outcomes', 'wildfire').seconds:.2f} s")
    for domain in ("swm", "wildfire"):
        result = time_command(temp_directory, "outcomes", domain, "--optimize")
        output = json.loads(result.output)
        initial_reward = output["start_return"] * output["mean_reward"] / output["mean_return"]
        print_result(
            f"optimising {domain}",
            f"{result.seconds:.1f} s, from {initial_reward:,.2f} to {output['mean_reward']:,.2f} per step",
        )
    _measure_redraws(workspace)
    _measure_stitching(workspace)


def _time_env_loop() -> float:
    """Return the seconds for `LOOP_ROLLOUTS` episodes of the policy "by-weather" in a single environment."""
    env, start_time = DomainEnv("wildfire"), time.perf_counter()
    for seed in range(LOOP_ROLLOUTS):
        (wind, humidity, day, *_), truncated = env.reset(seed=seed)[0], False
        while not truncated:
            (wind, humidity, day, *_), _, _, truncated, _ = env.step(
                9 + 0.8 * wind - 0.12 * humidity - 0.15 * day > 0
            )
    return time.perf_counter() - start_time


def _measure_redraws(workspace: Workspace) -> None:
    outcomes = workspace.outcomes("wildfire", rollouts=10_000)
    with serve_dashboard(workspace.store.root) as url, launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(f"{url}outcomes?set={outcomes.id}")
        page.wait_for_selector(".example img")
        for name, build_change in (
            ("weight", lambda index: {"weights": json.dumps({"fires suppressed": -1000 * index})}),
            ("brush", lambda index: {"brush": json.dumps(["old growth", 30, 50 * index, 1e30])}),
        ):
            durations_ms = []
            for index in range(REDRAW_COUNT):
                page.wait_for_timeout(1000)
                durations_ms.append(page.evaluate(MEASURE_REDRAW_SCRIPT, build_change(index)))
            print_result(f"a new {name}, 10,000 rollouts", f"{np.median(durations_ms):.0f} ms")


def _measure_stitching(workspace: Workspace) -> None:
    for domain, policy, horizon in (("swm", "threshold", 100), ("wildfire", "by-weather", 60)):
        reference_reward = workspace.outcomes(domain, policy=policy, rollouts=10_000).mean_return / horizon
        print_result(f"{domain} by the simulator", f"{reference_reward:,.2f} per step")
        for method, records in (("mfmci", None), ("mfmci", 20_000), ("mfmc", None)):
            mean_rewards, seconds = [], []
            for seed in range(5):
                start_time = time.perf_counter()
                outcomes = workspace.outcomes(
                    domain, policy=policy, method=method, records=records, seed=seed
                )
                mean_rewards.append(outcomes.mean_return / horizon)
                seconds.append(time.perf_counter() - start_time)
            print_result(
                f"  {method}, {records or 'default'} records",
                f"{np.mean(mean_rewards):,.2f} ± {np.std(mean_rewards, ddof=1):,.2f}; "
                f"{seconds[0]:.1f} s, then {seconds[-1]:.1f} s",
            )
