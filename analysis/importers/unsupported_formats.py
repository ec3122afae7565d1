"""Recognition of dataset formats that cannot be imported, so that an error can name a way to convert them."""

import re
from pathlib import Path

from rlvisitor.analysis.core.errors import VisitorError

_SAVE_ARRAYS = "save its observations, actions, rewards and terminals with `numpy.savez`"
_SAVE_TABLE = "save one row per step as Parquet, CSV or JSON Lines"
# By a pattern for the lower-case name of a file: the format, and how to convert it.
FORMATS_BY_NAME = {
    r".*\.tfrecords?(-\d+-of-\d+)?(\.gz)?|.*\.array_record(-\d+-of-\d+)?": (
        "an RLDS or TFRecord dataset",
        f"Convert it to a LeRobot dataset, or read it with tensorflow_datasets and {_SAVE_TABLE}",
    ),
    r".*\.zarr(\.zip)?|\.zgroup|\.zarray|zarr\.json": (
        "a Zarr store",
        f"Open it with zarr, and {_SAVE_ARRAYS}",
    ),
    r".*\.mcap": ("an MCAP log", f"Resample its topics to one rate, and {_SAVE_TABLE}"),
    r".*\.(bag|db3)": ("a ROS bag", f"Resample its topics to one rate, and {_SAVE_TABLE}"),
    r".*\.rrd": ("a Rerun recording", f"Query it as a dataframe, and {_SAVE_TABLE}"),
    r".*\.lance": ("a Lance dataset", f"Open it with lance, and {_SAVE_TABLE}"),
    r"episode_data_index\.safetensors": (
        "a LeRobot v1 dataset",
        "Convert it to v2 or v3 with LeRobot's scripts",
    ),
    r".*\.(pkl|pickle|joblib)(\.(gz|xz|bz2))?": (
        "a pickle, whose loading can run code",
        f"If you trust it, load it in Python, and {_SAVE_ARRAYS}",
    ),
    r".*\.(pt|pth|safetensors)": (
        "a file of tensors",
        f"For a checkpoint, use `record`. For trajectories, load it in Python, and {_SAVE_ARRAYS}",
    ),
    r".*\.npy": ("a single NumPy array", f"Load the dataset's arrays, and {_SAVE_ARRAYS}"),
    r".*\.mat": ("a MATLAB file", f"Load it with scipy.io.loadmat, and {_SAVE_ARRAYS}"),
    r".*\.(xlsx?|ods)": ("a spreadsheet", "Save it as CSV UTF-8"),
    r".*\.feather": ("a Feather table", "Save it as Parquet"),
    r".*\.(tar(\.\w+)?|tgz|7z|rar)": ("an archive", "Extract it, and give the path of its directory"),
    r".*\.(zst|xz|bz2|lz4)|.*\.(parquet|npz|hdf5|h5)\.gz": ("a compressed file", "Decompress it"),
}
# These are named only when given directly. Other files in a directory say more about its format.
STANDALONE_FORMATS_BY_NAME = {
    r".*\.json(\.gz)?": (
        "a JSON document",
        "Write one object per step and line, and name the file .jsonl. For a dataset, give its directory",
    ),
    r".*\.(mp4|avi|mkv|mov|webm)": ("a video", "For a LeRobot dataset, give the path of its directory"),
}
# Relative to a dataset's directory, the files that can show its format. TFDS adds a level for the version.
MARKER_PATTERNS = ("*", "*/*.tfrecord*", "meta_data/*")


def reject_unsupported_dataset(path: Path) -> None:
    """Raise a `VisitorError` that names the format, if the name of `path` or of a file in it shows one."""
    reject_unsupported_name(path)
    names = sorted(entry.name for pattern in MARKER_PATTERNS for entry in path.glob(pattern))
    for pattern, (description, advice) in FORMATS_BY_NAME.items():
        if name := next((name for name in names if re.fullmatch(pattern, name.lower())), None):
            raise VisitorError(f"Cannot import {path}: it holds {description} ({name}). {advice}.")


def reject_unsupported_name(path: Path) -> None:
    """Raise a `VisitorError` that names the format, if the name of `path` shows one. It reads no file."""
    for pattern, (description, advice) in (FORMATS_BY_NAME | STANDALONE_FORMATS_BY_NAME).items():
        if re.fullmatch(pattern, path.name.lower()):
            raise VisitorError(f"Cannot import {path}: it is {description}. {advice}.")
