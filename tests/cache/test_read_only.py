"""A read-only workspace can be read, and a write to a read-only directory names it."""

import ctypes
import os
import shutil
import sys
from contextlib import contextmanager

import pytest

from rlvisitor import VisitorError, Workspace
from rlvisitor.app.workflows.feedback.correction import load_correction_result
from rlvisitor.cache.repositories.generators import GeneratorFile
from tests.support.files import snapshot_directory
from tests.support.interruption import record_episodes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux permissions and capabilities")

CAPABILITY_VERSION_3, CAP_DAC_OVERRIDE = 0x20080522, 1


@contextmanager
def make_read_only(directory):
    """Root ignores mode bits, so this thread also drops CAP_DAC_OVERRIDE for the block."""
    libc, header = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0)
    original = (ctypes.c_uint32 * 6)()
    assert libc.capget(header, original) == 0
    reduced_capabilities = (ctypes.c_uint32 * 6)(original[0] & ~(1 << CAP_DAC_OVERRIDE), *original[1:])
    modes = {path: path.stat().st_mode for path in (directory, *directory.rglob("*"))}
    try:
        for path, mode in modes.items():
            os.chmod(path, mode & ~0o222)
        assert libc.capset(header, reduced_capabilities) == 0
        yield
    finally:
        libc.capset(header, original)
        for path, mode in modes.items():
            os.chmod(path, mode)


def test_read_only_workspace_is_read_without_its_cache(workspace, tmp_path):
    record_episodes(workspace, 0, 9, 9)
    workspace.embed(method="pca")
    root, expected_steps, expected_findings = workspace.store.root, workspace.steps(), workspace.findings()
    shutil.rmtree(root / "derived")
    with make_read_only(root):
        reopened_workspace = Workspace(root)
        assert reopened_workspace.steps().equals(expected_steps)
        assert reopened_workspace.findings() == expected_findings
        reopened_workspace.export(tmp_path / "steps.csv")
        assert not Workspace(tmp_path / "copy").merge(root).skipped
    assert not (root / "derived").exists()


def test_read_only_format_2_workspace_keeps_its_generator_and_results(format_2):
    workspace = format_2.workspace
    with make_read_only(workspace.store.root):
        assert GeneratorFile(workspace.store, format_2.get_agent("image").id).read_arrays()
        assert load_correction_result(workspace.store, "lesson-5a51f0c2d931")
        assert len(workspace.feedback())


@pytest.mark.parametrize(
    "write",
    [
        lambda workspace, _: record_episodes(workspace, 1, 1, 3),
        lambda workspace, info: workspace.record(info.agent, seed=1),
        lambda workspace, info: workspace.describe(info.agent, "text"),
        lambda workspace, info: workspace.labels.add("a", {info.id: [(0, 1)]}),
        lambda workspace, info: workspace.delete(info.id),
        lambda workspace, info: workspace.delete(info.agent),
        lambda workspace, _: workspace.embed(method="pca"),
        lambda workspace, _: workspace.outcomes("swm", rollouts=2, horizon=2),
        lambda workspace, _: workspace.export(workspace.store.root / "steps.parquet"),
        lambda workspace, _: workspace.export(workspace.store.root / "new" / "steps.csv"),
        lambda workspace, _: Workspace(workspace.store.root / "new").merge(workspace),
    ],
)
def test_write_to_a_read_only_directory_names_it(workspace, write):
    record_episodes(workspace, 0, 1, 20)
    root, [info] = workspace.store.root, workspace.agents()[0].episodes
    before = snapshot_directory(root)
    with make_read_only(root), pytest.raises(VisitorError, match=f"Cannot write {root}.*Permission denied"):
        write(workspace, info)
    assert snapshot_directory(root) == before
