"""`make` finds the interpreter of .python-version, or prints instructions before it creates anything."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.installation import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")
VERSION = (ROOT / ".python-version").read_text().strip()


@pytest.fixture
def bin_directory(tmp_path):
    """The whole PATH: a shell, and a `python3` that fails the version check."""
    directory = tmp_path / "bin"
    directory.mkdir()
    (directory / "sh").symlink_to(shutil.which("sh"))
    write_script(directory / "python3", "exit 1")
    return directory


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def run_with_path(bin_directory, *command, cwd=ROOT):
    return subprocess.run(command, cwd=cwd, env={"PATH": str(bin_directory)}, capture_output=True, text=True)


@pytest.mark.parametrize("name", [f"python{VERSION}", "python", "uv"])
def test_interpreter_is_found_when_python3_has_another_version(bin_directory, name):
    write_script(
        bin_directory / name, f'echo "{sys.executable}"' if name == "uv" else f'"{sys.executable}" "$@"'
    )
    result = run_with_path(bin_directory, "sh", "scripts/find_python.sh")
    assert Path(result.stdout.strip()).samefile(sys.executable)


@pytest.mark.parametrize(
    ("arguments", "cause"), [([], "none was found"), (["PYTHON=python3"], "python3 is not")]
)
def test_missing_interpreter_stops_make_with_instructions(bin_directory, tmp_path, arguments, cause):
    checkout = tmp_path / "checkout"
    shutil.copytree(ROOT / "scripts", checkout / "scripts")
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, checkout)
    result = run_with_path(bin_directory, shutil.which("make"), "run", *arguments, cwd=checkout)
    assert result.returncode != 0
    assert cause in result.stderr and f"uv python install {VERSION}" in result.stderr
    assert not (checkout / ".venv").exists()


def test_make_installs_pip_into_an_environment_that_lacks_it(tmp_path):
    """Debian leaves such a .venv when its package python3-venv is missing."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    for name in ("Makefile", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / ".venv" / "bin").mkdir(parents=True)
    write_script(
        tmp_path / ".venv" / "bin" / "python",
        'case "$2" in ensurepip) touch has-pip ;; pip) test -e has-pip ;; esac',
    )
    subprocess.run(["make", ".venv/created"], cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / ".venv" / "created").exists()
