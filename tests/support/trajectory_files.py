"""Helpers that write trajectory files and summarise imported agents."""

import h5py
import numpy as np


def write_arrays(path, arrays):
    if path.suffix == ".npz":
        np.savez_compressed(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


def describe_episodes(agent):
    return [(info.length, info.total_reward, info.end_reason) for info in agent.episodes]


def get_lengths(agent):
    return [info.length for info in agent.episodes]


def get_warnings(agent):
    return "\n".join(line for line in agent.spec.pipeline if line.startswith("Warning: "))
