from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from rlvisitor import Workspace
from tests.support.installation import build_wheel
from tests.support.stored_workspaces import extract_workspace

TESTS_DIRECTORY = Path(__file__).parent
# These compile UMAP, which takes two minutes, or play long episodes.
SLOWEST_FILES = {"test_embedding.py", "test_published_scores.py"}
SLOW_PATHS = ["app", "browser", "test_docs.py", "test_examples.py", "test_installation.py"]

settings.register_profile(
    "quick",
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def isolated_directories(tmp_path_factory):
    """Keep every test away from the user's default workspace and cache directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RLVISITOR_WORKSPACE", str(tmp_path_factory.mktemp("default") / "workspace"))
        patch.setenv("RLVISITOR_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("SDL_AUDIODRIVER", "dummy")
        yield


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "workspace")


@pytest.fixture
def format_2(tmp_path):
    return extract_workspace(2, tmp_path / "format-2")


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("dist"))


def get_schedule_key(item):
    top_level_name = item.path.relative_to(TESTS_DIRECTORY).parts[0]
    return (
        item.path.name not in SLOWEST_FILES,
        SLOW_PATHS.index(top_level_name) if top_level_name in SLOW_PATHS else len(SLOW_PATHS),
        # Last in its directory, so that it reuses the compiled UMAP.
        item.path.name == "test_fit.py",
    )


def pytest_collection_modifyitems(items):
    """Run slow files first, so that the xdist workers finish at about the same time."""
    items.sort(key=get_schedule_key)
