"""Run a file of checks with pytest, as one test for each check: `pytest examples/test_behaviour.py`."""

import tomllib
from pathlib import Path

import pytest

import rlvisitor

CHECK_FILE = Path(__file__).with_name("checks.toml")
CHECK_NAMES = [check["name"] for check in tomllib.loads(CHECK_FILE.read_text(encoding="utf-8"))["check"]]


@pytest.fixture(scope="session")
def report(tmp_path_factory):
    """Record and evaluate all checks at once. Name a lasting directory to open the failures in Explore."""
    return rlvisitor.Workspace(tmp_path_factory.mktemp("workspace")).check(CHECK_FILE)


@pytest.mark.parametrize("name", CHECK_NAMES)
def test_behaviour(report, name):
    # `passed` is None if it cannot be told, which fails the test too.
    failures = [str(verdict) for verdict in report.checks if verdict.name == name and not verdict.passed]
    assert not failures, "\n".join(failures)
