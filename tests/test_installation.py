"""The package is complete when it is installed from a wheel or a git URL, outside the checkout."""

import json
import shutil
import urllib.request
import zipfile

import pytest

from tests.support.browser import start_server
from tests.support.installation import ROOT, install_package, run_command


def test_wheel_has_one_top_level_package(wheel):
    with zipfile.ZipFile(wheel) as archive:
        assert {name.split("/")[0].split("-")[0] for name in archive.namelist()} == {"rlvisitor"}


def test_wheel_contains_every_demo_file(wheel):
    demo_files = [path for path in (ROOT / "app/demos").rglob("*") if path.suffix in {".zip", ".yml"}]
    expected_names = {f"rlvisitor/{path.relative_to(ROOT).as_posix()}" for path in demo_files}
    with zipfile.ZipFile(wheel) as archive:
        assert expected_names and expected_names <= set(archive.namelist())


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("dependencies", ["pinned", pytest.param("latest", marks=pytest.mark.network)])
def test_installed_package_records_embeds_and_serves_demo(tmp_path, wheel, source, dependencies):
    if source == "git" and not ((ROOT / ".git").exists() and shutil.which("git")):
        pytest.skip("needs a git checkout")
    target = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    scripts = install_package(target, tmp_path / "env", resolve_dependencies=dependencies == "latest")
    command = [str(scripts / "rlvisitor"), "--workspace", str(tmp_path / "ws"), "--json"]
    agents = json.loads(run_command(*command, "demo", "--episodes", 1, "--max-steps", 20, cwd=tmp_path))[
        "agents"
    ]
    assert [agent["steps"] for agent in agents] == [20] * 5
    # UMAP takes minutes to compile in a new environment, and other tests cover it on the pinned versions.
    method = "umap" if dependencies == "latest" else "pca"
    assert json.loads(run_command(*command, "embed", "--method", method, cwd=tmp_path))["states"] == 100
    with start_server([*command, "--no-browser", "--port", "0"]) as url:
        for path in (
            "assets/vendor/bootstrap.min.css",
            "assets/js/player/player.mjs",
            f"media/frame/{agents[0]['episode_ids'][0]}/0.png",
        ):
            assert len(urllib.request.urlopen(url + path).read()) > 500
