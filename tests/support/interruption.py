"""Workspace operations, and a runner that kills one with SIGKILL at a chosen file system write."""

import multiprocessing
import os
import signal
import sys
from itertools import count

from rlvisitor import Workspace
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import record_agent_in_process
from tests.support.stored_agents import add_stump

WRITE_EVENTS = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.truncate", "shutil.copyfile"}
# The fork server imports these once, so that a child starts in milliseconds.
PRELOADED_MODULES = [
    __name__,
    "pandas",
    "gymnasium.envs.classic_control",
    "rlvisitor.analysis.envs.rollout",
    "rlvisitor.analysis.importers.registry",
    "rlvisitor.app.workflows.recording.trajectory_import",
    "rlvisitor.app.workspace",
]


def record_episodes(workspace, seed, episode_count, max_steps):
    options = RecordOptions(seed=seed, episodes=episode_count, max_steps=max_steps, frames=False)
    record_agent_in_process(workspace.store, add_stump(workspace), options, trust=False)


def import_file(workspace, path):
    workspace.import_(path)


def label_step(workspace, name, episode_id, t):
    workspace.labels.add(name, {episode_id: [(t, t + 1)]})


def delete_item(workspace, item_id):
    """Delete `item_id` if it exists. An interrupted deletion may have finished, and a second would raise."""
    agents = workspace.agents()
    if any(item.id == item_id for agent in agents for item in (agent, *agent.episodes)):
        workspace.delete(item_id)


def merge_workspace(workspace, source_root):
    workspace.merge(source_root)


def run_until_write(write_index, operation, root, *arguments):
    """Run `operation` in a child that is killed at its write `write_index`. Return whether it was killed."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    process = context.Process(target=_run_child, args=(write_index, operation, root, arguments))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def _run_child(write_index, operation, root, arguments):
    write_indices = count()

    def count_write(event, event_arguments):
        is_write = event in WRITE_EVENTS or (
            event == "open" and event_arguments[2] & (os.O_WRONLY | os.O_RDWR)
        )
        if is_write and next(write_indices) == write_index:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.dont_write_bytecode = True
    sys.addaudithook(count_write)
    operation(Workspace(root), *arguments)
