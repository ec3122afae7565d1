"""Helpers that build the package and install it outside the checkout."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_command(*command, cwd):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result.stdout


def build_wheel(output_directory):
    # The wheel is built from the sdist, which checks that the sdist is complete too.
    run_command(
        sys.executable,
        "-m",
        "build",
        "--no-isolation",
        "--outdir",
        output_directory,
        ROOT,
        cwd=output_directory,
    )
    return next(output_directory.glob("*.whl"))


def install_package(target, directory, resolve_dependencies=False):
    """Install `target` into a new virtual environment, and return the directory of its scripts.

    With `resolve_dependencies`, dependencies come from the package index, as unpinned wheels.
    Otherwise they are imported from the running environment.
    """
    venv.create(directory)
    scripts, packages = (
        Path(sysconfig.get_path(name, "venv", {"base": directory})) for name in ("scripts", "purelib")
    )
    if resolve_dependencies:
        options = ("--python", scripts / "python", "--refresh", "--only-binary", ":all:")
        options += () if str(target).endswith(".whl") else ("--no-binary", "rlvisitor")
        run_command(sys.executable, "-m", "uv", "pip", "install", *options, target, cwd=directory)
    else:
        # Python does not read that directory's own .pth files, so the checkout is not importable.
        (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
        options = ("--no-deps", "--no-build-isolation", "--ignore-installed")
        run_command(scripts / "python", "-m", "pip", "install", *options, target, cwd=directory)
    module_path = run_command(
        scripts / "python", "-c", "import rlvisitor.app.demos as d; print(d.__file__)", cwd=directory
    )
    assert Path(module_path.strip()).is_relative_to(packages)
    return scripts
