"""`python -m benchmarks [NAME ...]` measures rlvisitor against baselines. See docs/speed.md."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import (
    attachment,
    attribution,
    checks,
    counterfactuals,
    critical_step,
    diagnose,
    diagnosis,
    embedding,
    event_files,
    explore,
    feedback,
    first_start,
    generator,
    highlights,
    intervals,
    listing,
    load,
    outcomes,
    policy_files,
    ranking,
    recording,
    run_groups,
    runs_page,
    stress,
    survey,
    trajectory_import,
    trees,
    vector_recording,
    video_seek,
)
from benchmarks.causes.cli import run_cli

BENCHMARKS = {
    "recording": recording,
    "vectors": vector_recording,
    "policy-files": policy_files,
    "importing": trajectory_import,
    "video-seek": video_seek,
    "attaching": attachment,
    "event-files": event_files,
    "mapping": embedding,
    "explore": explore,
    "first-start": first_start,
    "attribution": attribution,
    "counterfactuals": counterfactuals,
    "generator": generator,
    "highlights": highlights,
    "diagnosis": diagnosis,
    "diagnose": diagnose,
    "critical-step": critical_step,
    "stress": stress,
    "checks": checks,
    "intervals": intervals,
    "ranking": ranking,
    "outcomes": outcomes,
    "trees": trees,
    "teaching": feedback,
    "listing": listing,
    "run-groups": run_groups,
    "runs-page": runs_page,
    "load": load,
    "survey": survey,
}

# It has options of its own, and measures accuracy instead of speed, so it runs only on request.
if sys.argv[1:2] == ["causes"]:
    sys.exit(run_cli(sys.argv[2:]))

for name in sys.argv[1:] or BENCHMARKS:
    if name not in BENCHMARKS:
        sys.exit(f"Unknown benchmark {name!r}. Choose from: {', '.join(BENCHMARKS)}; or causes, alone.")
    print(f"{name}: {BENCHMARKS[name].__doc__}", flush=True)
    with TemporaryDirectory() as temp_directory:
        BENCHMARKS[name].run_benchmark(Path(temp_directory))
