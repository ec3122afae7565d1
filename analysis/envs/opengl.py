"""OpenGL back end selection and render settings for MuJoCo environments."""

import os
import subprocess
import sys
from functools import cache

from rlvisitor.analysis.envs.space_specs import Env

FRAME_SIZE = 240
BACKENDS = ("glfw", "egl", "osmesa")
PROBE_SCRIPT = (
    "import gymnasium as g; e = g.make('InvertedPendulum-v5', render_mode='rgb_array'); e.reset(); e.render()"
)


@cache
def can_render_mujoco() -> bool:
    """Set `MUJOCO_GL` to the first working back end, and return whether there is one.

    Each back end is probed in a subprocess, because a failure aborts the process.
    """
    for backend in [configured_backend] if (configured_backend := os.environ.get("MUJOCO_GL")) else BACKENDS:
        probe = subprocess.run(
            [sys.executable, "-P", "-c", PROBE_SCRIPT],
            env={**os.environ, "MUJOCO_GL": backend},
            capture_output=True,
        )
        if probe.returncode == 0:
            os.environ["MUJOCO_GL"] = backend
            return True
    return False


def reduce_render_quality(env: Env) -> None:
    """Render small frames without shadows, reflections or multisampling. The physics is unaffected."""
    renderer = env.get_wrapper_attr("mujoco_renderer")
    renderer.width = renderer.height = FRAME_SIZE
    renderer.model.vis.quality.shadowsize = renderer.model.vis.quality.offsamples = 0
    renderer.model.mat_reflectance[:] = 0
